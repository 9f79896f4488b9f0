//! The listener's TLS.

use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use crate::config::Tls;

pub fn acceptor(Tls { certificate, key }: &Tls) -> Result<TlsAcceptor, String> {
    let chain = CertificateDer::pem_slice_iter(certificate.as_bytes())
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|chain| !chain.is_empty());
    let chain = chain.ok_or("listen.tls_certificate holds no PEM certificate")?;
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
        .map_err(|_| "listen.tls_key holds no PEM key that is not encrypted")?;
    #[allow(
        deprecated,
        reason = "ring has no post-quantum exchange, but is far smaller than AWS-LC"
    )]
    let config =
        ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
    Ok(Arc::new(
        config
            .map_err(|cause| format!("listen.tls_key does not go with tls_certificate: {cause}"))?,
    )
    .into())
}
