//! Where a request comes from, and who sends it.

use std::net::{IpAddr, SocketAddr};

use base64::prelude::*;
use bulkhead_ipc::{Error, object};
use hyper::StatusCode;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::uri::Authority;

use super::reply::Refusal;
use crate::config::HttpSettings;
use crate::front::{Current, Front};
use crate::policy::{Credential, digest_of};

/// Fails for a blocked address. A proxy's word is taken only about the hop before it.
pub fn client_address(
    headers: &HeaderMap,
    peer: IpAddr,
    settings: &HttpSettings,
) -> Result<IpAddr, Refusal> {
    let is_trusted =
        |address: &IpAddr| settings.trusted_proxies.iter().any(|network| network.contains(address));
    let mut address = peer.to_canonical();
    if is_trusted(&address) {
        let name =
            if headers.contains_key("x-forwarded-for") { "x-forwarded-for" } else { "x-real-ip" };
        let hops = headers
            .get_all(name)
            .iter()
            .rev()
            .flat_map(|value| value.to_str().unwrap_or_default().rsplit(','))
            .map(str::trim);
        for hop in hops.map_while(|hop| {
            hop.parse().ok().or_else(|| Some(hop.parse::<SocketAddr>().ok()?.ip()))
        }) {
            address = IpAddr::to_canonical(&hop);
            if !is_trusted(&address) {
                break;
            }
        }
    }
    let candidates = settings.blocklist.partition_point(|network| network.network() <= address);
    match settings.blocklist[..candidates].last().is_some_and(|network| network.contains(&address))
    {
        true => Err(Refusal::new(
            StatusCode::FORBIDDEN,
            "This address is blocked. Ask the administrator.",
        )),
        false => Ok(address),
    }
}

/// Keeps web pages out, also those whose name has been pointed at this address.
pub fn check_host_and_origin(headers: &HeaderMap, settings: &HttpSettings) -> Result<(), Refusal> {
    let is_among =
        |name: &str, known: &[String]| known.iter().any(|known| known.eq_ignore_ascii_case(name));
    let host = headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let host = host.filter(|host| {
        is_among(host.host(), &settings.allowed_hosts)
            || is_among(host.as_str(), &settings.allowed_hosts)
    });
    let host = host.ok_or_else(|| {
        Refusal::new(
            StatusCode::FORBIDDEN,
            "This Host is not allowed. Add it to allowed_hosts under [listen].",
        )
    })?;
    let is_allowed = |origin: &str| {
        origin.split_once("://").is_some_and(|(_, authority)| host == authority)
            || is_among(origin, &settings.allowed_origins)
    };
    if headers.get_all(header::ORIGIN).iter().all(|origin| origin.to_str().is_ok_and(is_allowed)) {
        return Ok(());
    }
    Err(Refusal::new(
        StatusCode::FORBIDDEN,
        "This Origin is not allowed. Add it to allowed_origins under [listen].",
    ))
}

/// Pages always need a token, and take it also as a browser's password. MCP never does: a browser
/// sends that by itself, whichever page asks.
pub fn credential(headers: &HeaderMap, is_page: bool) -> Option<Credential> {
    let token = |token: &str| Credential::Token(digest_of(token.trim()));
    let Some(value) = headers.get(header::AUTHORIZATION) else {
        return if is_page {
            headers.get("x-diagnostics-token")?.to_str().ok().map(token)
        } else {
            Some(Credential::Anonymous)
        };
    };
    match value.to_str().ok()?.split_once(' ')? {
        (scheme, rest) if scheme.eq_ignore_ascii_case("bearer") => Some(token(rest)),
        (scheme, rest) if is_page && scheme.eq_ignore_ascii_case("basic") => Some(token(
            str::from_utf8(&BASE64_STANDARD.decode(rest.trim()).ok()?).ok()?.split_once(':')?.1,
        )),
        _ => None,
    }
}

/// Records and counts a request that has no valid token. Fails if its address is over its rate.
pub fn note_stranger(front: &Front, current: &Current, address: IpAddr) -> Result<(), Error> {
    front.metrics.count_denial("unauthenticated");
    let record = object! {
        "event": "denial",
        "caller": null,
        "identity": address,
        "outcome": "denied",
        "message": "no valid token",
    };
    front.denials.record(&front.audit, record);
    current.rates.charge_stranger(address)
}

pub fn unauthorized(is_page: bool) -> Refusal {
    let challenge = if is_page {
        "Basic realm=\"Bulkhead: any name, and a token as the password\""
    } else {
        "Bearer realm=\"bulkhead\""
    };
    Refusal::new(
        StatusCode::UNAUTHORIZED,
        "Send a valid token as `Authorization: Bearer TOKEN`. `bulkhead token` makes one.",
    )
    .with_header(header::WWW_AUTHENTICATE, HeaderValue::from_static(challenge))
}
