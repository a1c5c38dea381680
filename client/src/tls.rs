//! Certificates as Go accepts them, which is in a few more forms than rustls does by itself.

use std::sync::{Arc, LazyLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use x509_parser::prelude::{ASN1Time, FromDer, X509Certificate, X509Version};

use crate::config::Endpoint;

static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| aws_lc_rs::default_provider().into());

/// Whose word we take for the server's identity.
#[derive(Clone, Debug)]
pub(crate) enum Trust {
    System,
    /// With the text that they were read from.
    Roots(Vec<CertificateDer<'static>>, Arc<[u8]>),
    /// `insecure-skip-tls-verify`
    Anyone,
}

impl Trust {
    pub fn from_pem(pem: &[u8]) -> Result<Self, String> {
        certificates(pem)
            .map(|roots| Self::Roots(roots, pem.into()))
            .ok_or_else(|| "certificate-authority holds no PEM certificate".to_owned())
    }
}

/// The certificates in a PEM text, if it is well-formed and has any.
pub fn certificates(pem: &[u8]) -> Option<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_slice_iter(without_bom(pem))
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|chain| !chain.is_empty())
}

/// The first private key in a PEM text.
pub fn private_key(pem: &[u8]) -> Option<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(without_bom(pem)).ok()
}

/// PEM parsers, Go's among them, skip a first block that follows a byte order mark.
pub fn without_bom(pem: &[u8]) -> &[u8] {
    pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem)
}

fn parse<'a>(certificate: &'a CertificateDer<'_>) -> Option<X509Certificate<'a>> {
    X509Certificate::from_der(certificate).ok().map(|(_, parsed)| parsed)
}

/// The one source of cryptography in the process.
pub fn provider() -> Arc<CryptoProvider> {
    PROVIDER.clone()
}

/// Pairs a certificate chain with its key, both in PEM. rustls's own check would refuse X.509 v1 certificates.
pub fn certified_key(certificate: &[u8], key: &[u8]) -> Result<Arc<CertifiedKey>, String> {
    let chain = certificates(certificate).ok_or("the certificate is not PEM")?;
    let key = private_key(key).and_then(|key| PROVIDER.key_provider.load_private_key(key).ok());
    let key = key.ok_or("the key is not an unencrypted RSA, ECDSA or Ed25519 key in PEM")?;
    let public_keys = parse(&chain[0]).zip(key.public_key());
    if public_keys.is_none_or(|(certificate, own)| certificate.public_key().raw != own.as_ref()) {
        return Err("the certificate and key do not belong together".to_owned());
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
    trust: Trust,
    name: Option<ServerName<'static>>,
}

impl Verifier {
    fn new(endpoint: &Endpoint) -> Result<Self, String> {
        let name = endpoint.server_name.clone().map(ServerName::try_from).transpose();
        Ok(Self {
            trust: endpoint.trust.clone(),
            name: name.map_err(|_| "tls-server-name is not a host name")?,
        })
    }
}

/// rustls takes any root at its word. Go also wants it to be a current CA.
fn may_sign(root: &X509Certificate<'_>, now: ASN1Time) -> bool {
    root.validity().is_valid_at(now)
        && (root.is_ca() || root.version() == X509Version::V1)
        && root.key_usage().is_ok_and(|usage| usage.is_none_or(|usage| usage.value.key_cert_sign()))
}

/// Whether a certificate that is good for serving now is itself a root, or is a CA that a root has signed.
/// The web's rules forbid both, and clusters use both.
fn is_trusted_directly(
    certificate: &CertificateDer<'_>,
    roots: &[CertificateDer<'_>],
    now: ASN1Time,
) -> bool {
    let Some(server) = parse(certificate) else { return false };
    let signed_it = |root: X509Certificate<'_>| {
        let (key, content) = (&root.public_key().subject_public_key.data, server.tbs_certificate.as_ref());
        let mut algorithms = PROVIDER.signature_verification_algorithms.all.iter();
        may_sign(&root, now)
            && root.name_constraints().is_ok_and(|constraints| constraints.is_none())
            && server.issuer() == root.subject()
            && algorithms.any(|algorithm| {
                algorithm.verify_signature(key, content, &server.signature_value.data).is_ok()
            })
    };
    server.validity().is_valid_at(now)
        && server
            .extended_key_usage()
            .is_ok_and(|usage| usage.is_none_or(|usage| usage.value.server_auth || usage.value.any))
        && roots
            .iter()
            .any(|root| root == certificate || (server.is_ca() && parse(root).is_some_and(signed_it)))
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
        let name = self.name.as_ref().unwrap_or(host);
        let roots = match &self.trust {
            Trust::Anyone => return Ok(ServerCertVerified::assertion()),
            Trust::Roots(roots, _) => roots,
            Trust::System => {
                let system = rustls_platform_verifier::Verifier::new(provider())?;
                return system.verify_server_cert(certificate, intermediates, name, ocsp, now);
            }
        };
        let time = ASN1Time::from_timestamp(now.as_secs().cast_signed())
            .map_err(|_| rustls::Error::FailedToGetCurrentTime)?;
        let parsed = ParsedCertificate::try_from(certificate)?;
        if !is_trusted_directly(certificate, roots, time) {
            let mut signers = RootCertStore::empty();
            signers.add_parsable_certificates(
                roots.iter().filter(|root| parse(root).is_some_and(|root| may_sign(&root, time))).cloned(),
            );
            let algorithms = PROVIDER.signature_verification_algorithms.all;
            verify_server_cert_signed_by_trust_anchor(&parsed, &signers, intermediates, now, algorithms)?;
        }
        verify_server_name(&parsed, name).map(|()| ServerCertVerified::assertion())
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
