//! A certificate authority in two files, which are read anew for each certificate.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use jiff::Timestamp;
use kcm_client::tls;
use parking_lot::Mutex;
use rustls::SignatureScheme;
use x509_parser::extensions::ParsedExtension;

/// The schemes that Go chooses, each with its object identifier.
const SCHEMES: [(SignatureScheme, &[u64]); 5] = [
    (SignatureScheme::RSA_PKCS1_SHA256, &[1, 2, 840, 113_549, 1, 1, 11]),
    (SignatureScheme::ECDSA_NISTP256_SHA256, &[1, 2, 840, 10_045, 4, 3, 2]),
    (SignatureScheme::ECDSA_NISTP384_SHA384, &[1, 2, 840, 10_045, 4, 3, 3]),
    (SignatureScheme::ECDSA_NISTP521_SHA512, &[1, 2, 840, 10_045, 4, 3, 4]),
    (SignatureScheme::ED25519, &[1, 3, 101, 112]),
];

/// The files of an authority.
pub struct Authority {
    files: [PathBuf; 2],
    /// They are not replaced in one step, and in between they do not belong together.
    last_good: Mutex<Arc<Issuer>>,
}

/// One state of those files.
pub(crate) struct Issuer {
    pub subject: Vec<u8>,
    pub key_id: Option<Vec<u8>>,
    pub expiry: Timestamp,
    pub algorithm: &'static [u64],
    pub key: Box<dyn rustls::sign::Signer>,
}

impl Authority {
    /// Fails unless the files hold a certificate and its key. The error never quotes them.
    pub fn open(certificate: PathBuf, key: PathBuf) -> Result<Self> {
        let files = [certificate, key];
        Ok(Self { last_good: Mutex::new(Issuer::load(&files)?.into()), files })
    }

    pub(crate) fn issuer(&self) -> Arc<Issuer> {
        let mut last_good = self.last_good.lock();
        match Issuer::load(&self.files) {
            Ok(issuer) => *last_good = issuer.into(),
            Err(error) => {
                tracing::warn!(error = format!("{error:#}"), "signing with the authority as it last was")
            }
        }
        last_good.clone()
    }
}

impl Issuer {
    fn load(files: &[PathBuf; 2]) -> Result<Self> {
        let [certificate, key] =
            files.each_ref().map(|file| std::fs::read(file).with_context(|| format!("{file:?}")));
        let pair = tls::certified_key(&certificate?, &key?)
            .map_err(|reason| anyhow!("{:?} and {:?}: {reason}", files[0], files[1]))?;
        let (_, certificate) = x509_parser::parse_x509_certificate(pair.end_entity_cert()?)?;
        let chosen = SCHEMES
            .into_iter()
            .find_map(|(scheme, algorithm)| Some((algorithm, pair.key.choose_scheme(&[scheme])?)));
        let (algorithm, key) = chosen.context("the key cannot sign certificates")?;
        let key_id =
            certificate.extensions().iter().find_map(|extension| match extension.parsed_extension() {
                ParsedExtension::SubjectKeyIdentifier(id) => Some(id.0.to_vec()),
                _ => None,
            });
        let expiry =
            Timestamp::from_second(certificate.validity().not_after.timestamp()).unwrap_or(Timestamp::MAX);
        Ok(Self { subject: certificate.subject().as_raw().to_vec(), key_id, expiry, algorithm, key })
    }
}
