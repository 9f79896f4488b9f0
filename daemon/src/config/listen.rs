//! `[listen]`, and the command-line options that override it.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use bulkhead_ipc::Rejection;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{Document, keyword, network, secrets};
use crate::policy::{Policy, Subject};

const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 8000);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Transport {
    Stdio,
    #[value(aliases = ["auto", "streamable-http"])]
    Http,
    /// HTTP, with the 2024 transport at /sse as well
    Sse,
}

#[derive(Clone, Default, clap::Args)]
pub struct Overrides {
    /// Serve this transport, whatever the configuration says
    #[arg(long, ignore_case = true)]
    pub transport: Option<Transport>,
    /// The address for HTTP [default: 127.0.0.1]
    #[arg(long, value_parser = parse_host)]
    pub host: Option<IpAddr>,
    /// The port for HTTP; 0 takes a free one [default: 8000]
    #[arg(long)]
    pub port: Option<u16>,
    /// The URL path of the MCP endpoint [default: /mcp]
    #[arg(long)]
    pub path: Option<String>,
}

impl Overrides {
    pub(super) fn from_variables(options: &serde_json::Value) -> Result<Self, String> {
        let transport =
            options["transport"].as_str().map(|name| clap::ValueEnum::from_str(name, true));
        let port = options
            .get("port")
            .map(|port| u16::deserialize(port).map_err(|_| format!("{port} is not a port")));
        Ok(Self {
            transport: transport.transpose()?,
            host: options["host"].as_str().map(parse_host).transpose()?,
            port: port.transpose()?,
            path: options["path"].as_str().map(String::from),
        })
    }

    pub fn asks_for_http(&self) -> bool {
        match self.transport {
            Some(transport) => transport != Transport::Stdio,
            None => self.host.is_some() || self.port.is_some(),
        }
    }
}

fn parse_host(host: &str) -> Result<IpAddr, String> {
    match keyword(host).as_str() {
        "localhost" => Ok(DEFAULT_ADDRESS.ip()),
        host => host
            .trim_matches(['[', ']'])
            .parse()
            .map_err(|_| format!("{host:?} is not an IP address")),
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Table {
    pub socket: Option<PathBuf>,
    http: Option<String>,
    path: Option<String>,
    allowed_hosts: Vec<String>,
    allowed_origins: Vec<String>,
    behind_tls_proxy: bool,
    tls_certificate: Option<Pem>,
    tls_key: Option<Pem>,
    trusted_proxies: Vec<String>,
    blocklist: Option<PathBuf>,
    sse: bool,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a path, or KEY.credential")]
enum Pem {
    File(String),
    Secret(BTreeMap<String, String>),
}

impl Pem {
    fn read(&self, key: &str, document: &Document) -> Result<String, Rejection> {
        let (from, name) = match self {
            Self::File(path) => Some(("file", path)),
            Self::Secret(reference) => {
                reference.iter().next().map(|(from, name)| (from.as_str(), name))
            }
        }
        .unzip();
        let found = from.zip(name).and_then(|(from, name)| {
            secrets::fetch(from, name, &document.folder_of(&["listen", key]))
        });
        found
            .unwrap_or(Err("expected a path, or KEY.credential".to_owned()))
            .map_err(|why| Rejection::new(&format!("listen.{key}"), why))
    }
}

/// In PEM.
#[derive(Clone, Serialize, Deserialize)]
pub struct Tls {
    pub certificate: String,
    pub key: String,
}

/// With neither a socket nor an address, Bulkhead serves stdio.
pub struct Listen {
    pub socket: Option<PathBuf>,
    /// Whether other users have to be able to connect to the socket.
    pub socket_is_shared: bool,
    pub address: Option<SocketAddr>,
    /// Whether tokens are safe on an address that is not loopback.
    pub is_encrypted: bool,
    pub http: HttpSettings,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct HttpSettings {
    pub path: String,
    /// In lower case, with or without a port.
    pub allowed_hosts: Vec<String>,
    pub allowed_origins: Vec<String>,
    pub trusted_proxies: Vec<IpNet>,
    /// Sorted, and with no overlap.
    pub blocklist: Vec<IpNet>,
    pub tls: Option<Tls>,
    pub sse: bool,
}

impl Listen {
    pub(super) fn new(
        table: Table,
        overrides: &Overrides,
        document: &Document,
        socket_is_shared: bool,
    ) -> Result<Self, Rejection> {
        let configured = table.http.as_deref().map(parse_address).transpose()?;
        let tls = match (&table.tls_certificate, &table.tls_key) {
            (Some(certificate), Some(key)) => Some(Tls {
                certificate: certificate.read("tls_certificate", document)?,
                key: key.read("tls_key", document)?,
            }),
            (None, None) => None,
            _ => return Err(Rejection::new("listen", "set both tls_certificate and tls_key")),
        };
        let is_encrypted = tls.is_some() || table.behind_tls_proxy;
        let is_stdio = overrides.transport == Some(Transport::Stdio);
        let address = configured.or(overrides.asks_for_http().then_some(DEFAULT_ADDRESS));
        let address = address.filter(|_| !is_stdio).map(|address| {
            SocketAddr::new(
                overrides.host.unwrap_or(address.ip()),
                overrides.port.unwrap_or(address.port()),
            )
        });
        if let Some(address) = address.filter(|address| !address.ip().is_loopback())
            && !is_encrypted
        {
            let setting = if document.is_from_file() {
                "tls_certificate and tls_key under [listen], or `behind_tls_proxy = true`"
            } else {
                "BULKHEAD_BEHIND_TLS_PROXY=true"
            };
            let message = format!(
                "{address} is not on loopback, so tokens would cross the network in the clear. \
                 Use 127.0.0.1, or set {setting} if a proxy provides TLS"
            );
            return Err(Rejection::new("listen.http", message));
        }

        let path = overrides.path.clone().or(table.path).unwrap_or("/mcp".to_owned());
        if !path.starts_with('/') {
            return Err(Rejection::new("listen.path", format!("start it with a slash: /{path}")));
        }
        let tidy = |name: &String| keyword(name).trim_end_matches('/').to_owned();
        let own_names = ["localhost", "127.0.0.1", "[::1]"].map(String::from).into_iter();
        let own_address = address.map(|address| match address.ip() {
            IpAddr::V4(ip) => ip.to_string(),
            IpAddr::V6(ip) => format!("[{ip}]"),
        });
        let own_address = own_address.filter(|_| address.is_some_and(|a| !a.ip().is_unspecified()));
        let http = HttpSettings {
            path,
            trusted_proxies: network::trusted_proxies(&table.trusted_proxies)?,
            blocklist: table.blocklist.map_or(Ok(Vec::new()), |file| {
                network::blocklist(&document.folder_of(&["listen", "blocklist"]).join(file))
            })?,
            tls,
            sse: table.sse || overrides.transport == Some(Transport::Sse),
            allowed_hosts: own_names
                .chain(own_address)
                .chain(table.allowed_hosts.iter().map(tidy))
                .collect(),
            allowed_origins: table.allowed_origins.iter().map(tidy).collect(),
        };
        let socket = table.socket.filter(|_| !is_stdio);
        let socket = socket.map(|path| document.folder_of(&["listen", "socket"]).join(path));
        Ok(Self { socket, socket_is_shared, address, is_encrypted, http })
    }

    pub(super) fn check_callers(
        &self,
        policy: &Policy,
        document: &Document,
    ) -> Result<(), Rejection> {
        let mut subjects = policy.rules.iter().map(|rule| rule.subject);
        if self.address.is_none()
            || subjects.any(|s| matches!(s, Subject::Token(_) | Subject::Anonymous))
        {
            return Ok(());
        }
        let step = if document.is_from_file() {
            "Add the table that `bulkhead token` prints"
        } else {
            "Set BULKHEAD_TOKEN"
        };
        Err(Rejection::new(
            "listen.http",
            format!("nobody could use HTTP, because no caller has a token. {step}"),
        ))
    }
}

fn parse_address(text: &str) -> Result<SocketAddr, Rejection> {
    let parts = text.trim().rsplit_once(':');
    let address = parts.and_then(|(host, port)| Some((parse_host(host).ok()?, port.parse().ok()?)));
    address.map(|(ip, port)| SocketAddr::new(ip, port)).ok_or_else(|| {
        Rejection::new("listen.http", format!("{text:?} is not an address like \"127.0.0.1:8000\""))
    })
}
