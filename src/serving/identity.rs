//! The port's own certificate and TLS settings.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use kcm_client::tls;
use parking_lot::Mutex;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::version::{TLS12, TLS13};
use rustls::{DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureScheme};
use tokio_rustls::TlsAcceptor;

use crate::flags::{self, ServingFlags, TlsVersion};
use crate::upstream;

const REREAD_AFTER: Duration = Duration::from_secs(10);

pub(super) fn acceptor(flags: &ServingFlags) -> Result<TlsAcceptor> {
    let mut provider = CryptoProvider::clone(&tls::provider());
    let chosen: Vec<_> = flags.tls_cipher_suites.iter().filter(|name| !name.is_empty()).collect();
    // As in Go the choice does not apply to TLS 1.3, and a name may lack its hash.
    provider.cipher_suites.retain(|suite| {
        let name = suite.suite().as_str().unwrap_or_default();
        let is_named = |chosen: &&String| *chosen == name || name.strip_suffix("_SHA256") == Some(chosen);
        suite.tls13().is_some() || chosen.is_empty() || chosen.iter().any(is_named)
    });
    let only_13 = flags.tls_min_version == Some(TlsVersion::Thirteen);
    let has_12 = provider.cipher_suites.iter().any(|suite| suite.tls13().is_none());
    ensure!(only_13 || has_12, "--tls-cipher-suites names none of the ECDHE suites with AES-GCM or ChaCha20");
    let versions: &[_] = if only_13 { &[&TLS13] } else { &[&TLS13, &TLS12] };
    let mut config = ServerConfig::builder_with_provider(provider.into())
        .with_protocol_versions(versions)?
        .with_client_cert_verifier(Arc::new(ProofOfKey))
        .with_cert_resolver(Arc::new(Served::new(flags)?));
    let protocols =
        ["h2", "http/1.1"].into_iter().filter(|&protocol| protocol != "h2" || !flags.disable_http2_serving);
    config.alpn_protocols = protocols.map(Vec::from).collect();
    Ok(Arc::new(config).into())
}

#[derive(Debug)]
struct Served {
    /// The certificate and its key, unless they are only in memory.
    files: Option<[PathBuf; 2]>,
    current: Mutex<(Arc<CertifiedKey>, Instant)>,
}

impl Served {
    fn new(flags: &ServingFlags) -> Result<Self> {
        let files = match [&flags.tls_cert_file, &flags.tls_private_key_file, &flags.cert_dir]
            .map(|text| flags::path(text))
        {
            [Some(certificate), Some(key), _] => Some([certificate, key]),
            [None, None, Some(folder)] => Some(self_signed_files(&folder, flags).context("--cert-dir")?),
            [None, None, None] => None,
            _ => bail!("--tls-cert-file and --tls-private-key-file must be given together"),
        };
        let pair = files
            .as_ref()
            .map_or_else(|| self_signed(flags), read)
            .and_then(parse)
            .context("the serving certificate")?;
        Ok(Self { files, current: Mutex::new((pair, Instant::now())) })
    }
}

impl ResolvesServerCert for Served {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let (current, read_at) = &mut *self.current.lock();
        if let Some(files) = self.files.as_ref().filter(|_| read_at.elapsed() > REREAD_AFTER) {
            *read_at = Instant::now();
            match read(files).and_then(parse) {
                Ok(pair) => *current = pair,
                Err(error) => {
                    tracing::warn!(error = format!("{error:#}"), "keeping the previous serving certificate")
                }
            }
        }
        Some(current.clone())
    }
}

fn read([certificate, key]: &[PathBuf; 2]) -> Result<[Vec<u8>; 2]> {
    let read = |path| fs::read(path).with_context(|| format!("{path:?}"));
    Ok([read(certificate)?, read(key)?])
}

fn parse([certificate, key]: [Vec<u8>; 2]) -> Result<Arc<CertifiedKey>> {
    tls::certified_key(&certificate, &key).map_err(|reason| anyhow!(reason))
}

fn self_signed(flags: &ServingFlags) -> Result<[Vec<u8>; 2]> {
    let bound = Some(flags.bind_address)
        .filter(|address| !address.is_unspecified())
        .map(|address| address.to_string());
    let names: Vec<_> = ["localhost", "127.0.0.1"].map(str::to_owned).into_iter().chain(bound).collect();
    let made = rcgen::generate_simple_self_signed(names)?;
    Ok([made.cert.pem().into(), made.signing_key.serialize_pem().into()])
}

/// Uses upstream's file names, and any pair that is already there.
fn self_signed_files(folder: &std::path::Path, flags: &ServingFlags) -> Result<[PathBuf; 2]> {
    let files = ["crt", "key"].map(|extension| folder.join(upstream::NAME).with_extension(extension));
    ensure!(files[0].exists() == files[1].exists(), "only one of {files:?} exists");
    if !files[0].exists() {
        fs::create_dir_all(folder)?;
        for ((path, content), mode) in files.iter().zip(self_signed(flags)?).zip([0o644, 0o600]) {
            OpenOptions::new().write(true).create_new(true).mode(mode).open(path)?.write_all(&content)?;
        }
    }
    Ok(files)
}

/// Asks for a certificate and checks only that the caller holds its key. Whether the certificate is trusted is
/// decided for each request, against the CA of that moment.
#[derive(Debug)]
struct ProofOfKey;

impl ClientCertVerifier for ProofOfKey {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        signer: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, signer, signed, &tls::provider().signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        signer: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, signer, signed, &tls::provider().signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        tls::provider().signature_verification_algorithms.supported_schemes()
    }
}
