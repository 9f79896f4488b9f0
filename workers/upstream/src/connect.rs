//! From settings to a client, and to the rights that it needs.

use std::path::{Path, PathBuf};
use std::time::Duration;

use bulkhead_ipc::Rejection;
use bulkhead_sandbox::{Network, Rights};
use reqwest::{Certificate, Client, Url, redirect, retry};

use crate::Upstream;

const CONNECT_TIME: Duration = Duration::from_secs(5);
/// Below most servers' own limit: a write on a connection that is just closing has an unknown end.
const IDLE_TIME: Duration = Duration::from_secs(4);

pub struct Tls {
    /// If set, only these authorities are trusted.
    ca_file: Option<PathBuf>,
    verify: bool,
}

impl Tls {
    /// From `ca_file` and `tls_verify`, in a file in `folder`.
    pub fn new(folder: &Path, ca_file: Option<PathBuf>, verify: Option<bool>) -> Self {
        Self { ca_file: ca_file.map(|file| folder.join(file)), verify: verify.unwrap_or(true) }
    }
}

impl Upstream {
    /// Call this before the sandbox. Certificates are read now, so that no right to them is needed.
    pub fn new(base_url: &str, tls: &Tls, other_urls: &[Url]) -> Result<Self, Rejection> {
        let base_url = Self::parse_url("base_url", base_url)?;
        #[allow(
            deprecated,
            reason = "ring has no post-quantum exchange, but is far smaller than AWS-LC"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut builder = Client::builder()
            .user_agent(concat!("bulkhead/", env!("CARGO_PKG_VERSION")))
            .no_proxy()
            .redirect(redirect::Policy::none())
            .retry(retry::never())
            .connect_timeout(CONNECT_TIME)
            .pool_idle_timeout(IDLE_TIME)
            .tls_danger_accept_invalid_certs(!tls.verify);
        if let Some(file) = &tls.ca_file {
            let unusable = |why: String| {
                Rejection::new("ca_file", format!("cannot use {}: {why}", file.display()))
            };
            let pem = std::fs::read(file).map_err(|cause| unusable(cause.to_string()))?;
            let authorities =
                Certificate::from_pem_bundle(&pem).ok().filter(|found| !found.is_empty());
            builder = builder.tls_certs_only(
                authorities.ok_or_else(|| unusable("it holds no PEM certificate".to_owned()))?,
            );
        } else if other_urls.iter().chain([&base_url]).all(|url| url.scheme() == "http") {
            builder = builder.tls_certs_only([]);
        }
        let client = builder.build().map_err(|cause| {
            Rejection::new(
                "base_url",
                format!("cannot set up TLS ({cause:?}); install ca-certificates or set ca_file"),
            )
        })?;
        Ok(Self { client, base_url, ca_file: tls.ca_file.clone() })
    }

    pub fn parse_url(key: &str, text: &str) -> Result<Url, Rejection> {
        let url =
            Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| {
            Rejection::new(key, "this must be a URL that starts with https:// or http://")
        })?;
        if !url.username().is_empty() || url.password().is_some() || url.query().is_some() {
            return Err(Rejection::new(
                key,
                "leave credentials and queries out of the URL; secrets have their own keys",
            ));
        }
        Ok(url)
    }

    pub fn rights(&self, other_urls: &[Url]) -> Rights {
        let urls = || other_urls.iter().chain([&self.base_url]);
        let ports = urls().filter_map(Url::port_or_known_default).collect();
        let network = Network {
            ports: Some(ports),
            resolves_names: urls().any(|url| url.domain().is_some()),
        };
        Rights { network: Some(network), ..Rights::default() }
    }
}
