//! Certificates as Go accepts them, which is in a few more forms than rustls does by itself.

use std::sync::{Arc, LazyLock};

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use x509_parser::prelude::{ASN1Time, FromDer, X509Certificate};

use crate::config::Endpoint;

static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| aws_lc_rs::default_provider().into());

/// Whose word we take for the server's identity.
#[derive(Clone)]
pub(crate) enum Trust {
    System,
    Roots(Vec<CertificateDer<'static>>),
    /// `insecure-skip-tls-verify`
    Anyone,
}

impl Trust {
    pub fn from_pem(pem: &[u8]) -> Result<Self, String> {
        certificates(pem)
            .map(Self::Roots)
            .ok_or_else(|| "certificate-authority holds no PEM certificate".to_owned())
    }
}

fn certificates(pem: &[u8]) -> Option<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok().filter(|chain| !chain.is_empty())
}

fn parse<'a>(certificate: &'a CertificateDer<'_>) -> Option<X509Certificate<'a>> {
    X509Certificate::from_der(certificate).ok().map(|(_, parsed)| parsed)
}

/// Pairs a client certificate with its key. rustls's own check would refuse X.509 v1 certificates.
pub(crate) fn client_certificate(certificate: &[u8], key: &[u8]) -> Result<Arc<CertifiedKey>, String> {
    let chain = certificates(certificate).ok_or("the client certificate is not PEM")?;
    let key = PrivateKeyDer::from_pem_slice(key)
        .ok()
        .and_then(|key| PROVIDER.key_provider.load_private_key(key).ok());
    let key = key.ok_or("the client key is not an unencrypted RSA, ECDSA or Ed25519 key in PEM")?;
    let public_keys = parse(&chain[0]).zip(key.public_key());
    if public_keys.is_none_or(|(certificate, own)| certificate.public_key().raw != own.as_ref()) {
        return Err("the client certificate and key do not belong together".to_owned());
    }
    Ok(Arc::new(CertifiedKey::new(chain, key)))
}

pub(crate) fn client_config(
    endpoint: &Endpoint,
    certificate: Option<Arc<CertifiedKey>>,
) -> Result<ClientConfig, String> {
    let builder = ClientConfig::builder_with_provider(PROVIDER.clone()).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| error.to_string())?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(Verifier::new(endpoint)?));
    let mut config = match certificate {
        Some(certificate) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(certificate))),
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(config)
}

#[derive(Debug)]
struct Verifier {
    /// `None` accepts any certificate.
    standard: Option<Arc<dyn ServerCertVerifier>>,
    roots: Vec<CertificateDer<'static>>,
    name: Option<ServerName<'static>>,
}

impl Verifier {
    fn new(endpoint: &Endpoint) -> Result<Self, String> {
        let name = endpoint.server_name.clone().map(ServerName::try_from).transpose();
        let mut verifier = Self {
            standard: None,
            roots: Vec::new(),
            name: name.map_err(|_| "tls-server-name is not a host name")?,
        };
        match &endpoint.trust {
            Trust::Anyone => {}
            // A plain HTTP server must not depend on the system having any certificates.
            Trust::System if endpoint.server.scheme() == "http" && endpoint.proxy.is_none() => {}
            Trust::System => {
                let system = rustls_platform_verifier::Verifier::new(PROVIDER.clone());
                verifier.standard = Some(Arc::new(system.map_err(|error| error.to_string())?));
            }
            Trust::Roots(roots) => {
                let mut store = RootCertStore::empty();
                store.add_parsable_certificates(roots.iter().cloned());
                let standard =
                    WebPkiServerVerifier::builder_with_provider(store.into(), PROVIDER.clone()).build();
                verifier.standard =
                    Some(standard.map_err(|_| "certificate-authority holds no valid certificate")?);
                verifier.roots.clone_from(roots);
            }
        }
        Ok(verifier)
    }

    /// Whether a certificate that is good for serving now is itself a root, or is a CA that a root has signed.
    /// The web's rules forbid both, and clusters use both.
    fn vouches_directly_for(&self, certificate: &CertificateDer<'_>, now: UnixTime) -> Option<bool> {
        let (server, now) =
            (parse(certificate)?, ASN1Time::from_timestamp(now.as_secs().try_into().ok()?).ok()?);
        let may_serve =
            server.extended_key_usage().ok()?.is_none_or(|usage| usage.value.server_auth || usage.value.any);
        let signed_it = |root: X509Certificate<'_>| {
            root.is_ca()
                && root.validity().is_valid_at(now)
                && root.name_constraints().is_ok_and(|constraints| constraints.is_none())
                && server.issuer() == root.subject()
                && server.verify_signature(Some(root.public_key())).is_ok()
        };
        let vouches = |root| root == certificate || (server.is_ca() && parse(root).is_some_and(signed_it));
        Some(may_serve && server.validity().is_valid_at(now) && self.roots.iter().any(vouches))
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(standard) = &self.standard else { return Ok(ServerCertVerified::assertion()) };
        let name = self.name.as_ref().unwrap_or(host);
        standard.verify_server_cert(certificate, intermediates, name, ocsp, now).or_else(|refusal| {
            if self.vouches_directly_for(certificate, now) != Some(true) {
                return Err(refusal);
            }
            rustls::client::verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
            Ok(ServerCertVerified::assertion())
        })
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &PROVIDER.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &PROVIDER.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}
