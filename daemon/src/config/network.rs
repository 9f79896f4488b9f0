//! Lists of addresses: trusted proxies, and the blocklist.

use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;

use bulkhead_ipc::Rejection;
use ipnet::IpNet;

use super::keyword;

pub fn trusted_proxies(entries: &[String]) -> Result<Vec<IpNet>, Rejection> {
    const LOOPBACK: &str = "127.0.0.0/8 ::1/128";
    let networks = |entry: &String| {
        let list = match keyword(entry).as_str() {
            "1" | "loopback" => LOOPBACK.to_owned(),
            "private" => format!("{LOOPBACK} 10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 fc00::/7"),
            "any" => "0.0.0.0/0 ::/0".to_owned(),
            "gateway" => default_gateway()
                .ok_or(Rejection::new(
                    "listen.trusted_proxies",
                    "this host has no default gateway",
                ))?
                .to_string(),
            other => other.to_owned(),
        };
        let expected = "loopback, private, gateway, any, an address or a CIDR";
        let parse = |text| {
            network(text).ok_or_else(|| {
                Rejection::new("listen.trusted_proxies", format!("{entry:?} is not {expected}"))
            })
        };
        list.split(' ').map(parse).collect::<Result<Vec<_>, _>>()
    };
    Ok(entries.iter().map(networks).collect::<Result<Vec<_>, _>>()?.concat())
}

/// A file of addresses and CIDRs, one to a line, with `#` comments. Returns them merged and sorted.
pub fn blocklist(file: &Path) -> Result<Vec<IpNet>, Rejection> {
    let fault = |why| Rejection::new("listen.blocklist", format!("{}{why}", file.display()));
    let text = std::fs::read_to_string(file).map_err(|cause| fault(format!(": {cause}")))?;
    let entries = text
        .trim_start_matches('\u{feff}')
        .lines()
        .map(|line| line.split('#').next().unwrap_or_default().trim());
    let parse = |(entry, line)| {
        network(entry)
            .ok_or_else(|| fault(format!(":{line}: {entry:?} is not an address or a CIDR")))
    };
    Ok(IpNet::aggregate(
        &entries
            .zip(1..)
            .filter(|(entry, _)| !entry.is_empty())
            .map(parse)
            .collect::<Result<Vec<_>, _>>()?,
    ))
}

fn network(text: &str) -> Option<IpNet> {
    text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
}

fn default_gateway() -> Option<Ipv4Addr> {
    std::fs::read_to_string("/proc/self/net/route").ok()?.lines().find_map(|route| {
        match Vec::from_iter(route.split_whitespace())[..] {
            [_, "00000000", gateway, ..] => {
                u32::from_str_radix(gateway, 16).ok().map(|address| address.to_ne_bytes().into())
            }
            _ => None,
        }
    })
}
