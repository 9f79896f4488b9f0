//! A fresh self-signed certificate for `localhost`.

use std::net::TcpListener;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::{Answer, Asked, stub};

pub struct Certificate {
    pub pem: String,
    pub key_pem: String,
}

impl Certificate {
    pub fn new() -> Self {
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        Self { pem: made.cert.pem(), key_pem: made.signing_key.serialize_pem() }
    }

    /// Serves HTTPS on loopback, and returns the port.
    pub fn serve(&self, handler: impl Fn(Asked) -> Answer + Send + Sync + 'static) -> u16 {
        let chain = vec![CertificateDer::from_pem_slice(self.pem.as_bytes()).unwrap()];
        let key = PrivateKeyDer::from_pem_slice(self.key_pem.as_bytes()).unwrap();
        #[allow(deprecated, reason = "the provider is the product's")]
        let config = Arc::new(
            ServerConfig::builder().with_no_client_auth().with_single_cert(chain, key).unwrap(),
        );
        let (listener, handler) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(handler));
        let port = listener.local_addr().unwrap().port();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (tls, handler) = (
                    StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), stream),
                    handler.clone(),
                );
                std::thread::spawn(move || stub::serve(tls, &*handler));
            }
        });
        port
    }
}
