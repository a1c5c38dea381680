//! Who is calling: by client certificate, else by token, else nobody in particular.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hyper::HeaderMap;
use hyper::header::AUTHORIZATION;
use kcm_client::{Request, Resource, tls};
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use x509_parser::prelude::{FromDer, X509Certificate};

use super::reviews::Reviews;
use crate::flags::{self, ServingFlags};

const TOKEN_REVIEWS: Resource = Resource::new("authentication.k8s.io/v1", "TokenReview", "tokenreviews");
const CONFIG_MAPS: Resource = Resource::new("v1", "ConfigMap", "configmaps");
const REREAD_AFTER: Duration = Duration::from_secs(10);

type Verifier = Arc<dyn ClientCertVerifier>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct User {
    pub username: String,
    pub groups: Vec<String>,
    pub uid: Option<String>,
    pub extra: Value,
}

pub(super) struct Authenticator {
    reviews: Option<Reviews>,
    token_lifetime: Duration,
    authority_file: Option<PathBuf>,
    looks_up_authority: bool,
    /// The last good client CA, and when we last tried to read it.
    authority: Mutex<(Option<Verifier>, Option<Instant>)>,
}

impl Authenticator {
    pub fn new(flags: &ServingFlags) -> Result<Self> {
        let authority_file = flags::path(&flags.client_ca_file);
        let verifier = authority_file.as_ref().map(|path| verifier(&std::fs::read(path)?)).transpose();
        Ok(Self {
            reviews: Reviews::new(&flags.authentication_kubeconfig, TOKEN_REVIEWS)?,
            token_lifetime: flags.authentication_token_webhook_cache_ttl,
            looks_up_authority: !flags.authentication_skip_lookup,
            authority: Mutex::new((verifier.context("--client-ca-file")?, None)),
            authority_file,
        })
    }

    /// `None` if the caller offered credentials that we can check, and none of them holds.
    pub async fn identify(&self, chain: &[CertificateDer<'_>], headers: &HeaderMap) -> Option<User> {
        let mut refused = false;
        if let Some((certificate, intermediates)) = chain.split_first()
            && let Some(verifier) = self.current_authority().await
        {
            if verifier.verify_client_cert(certificate, intermediates, UnixTime::now()).is_ok() {
                return subject(certificate);
            }
            refused = true;
        }
        if let Some((token, reviews)) = bearer_token(headers).zip(self.reviews.as_ref()) {
            let review = reviews.review(json!({"token": token}), |_| self.token_lifetime).await;
            let status = review
                .inspect_err(|error| tracing::warn!(error = error.to_string(), "cannot review a token"))
                .ok()?;
            return User::deserialize(&status["user"]).ok().filter(|_| status["authenticated"] == true);
        }
        let groups = vec!["system:unauthenticated".to_owned()];
        (!refused).then(|| User { username: "system:anonymous".to_owned(), groups, ..User::default() })
    }

    async fn current_authority(&self) -> Option<Verifier> {
        let (current, tried) = &mut *self.authority.lock().await;
        if tried.is_none_or(|tried| tried.elapsed() > REREAD_AFTER) {
            *tried = Some(Instant::now());
            match self.read_authority().await {
                Ok(verifier) => *current = verifier,
                Err(error) => tracing::warn!(error = format!("{error:#}"), "cannot read the client CA"),
            }
        }
        current.clone()
    }

    async fn read_authority(&self) -> Result<Option<Verifier>> {
        if let Some(path) = &self.authority_file {
            return verifier(&std::fs::read(path)?).map(Some);
        }
        let Some(reviews) = self.reviews.as_ref().filter(|_| self.looks_up_authority) else {
            return Ok(None);
        };
        let request = Request::get(CONFIG_MAPS.object("kube-system", "extension-apiserver-authentication"));
        let published: Value = reviews.client.send(&request).await?.json()?;
        published["data"]["client-ca-file"].as_str().map(|pem| verifier(pem.as_bytes())).transpose()
    }
}

fn verifier(pem: &[u8]) -> Result<Verifier> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(tls::without_bom(pem)).flatten());
    WebPkiClientVerifier::builder_with_provider(roots.into(), tls::provider())
        .build()
        .context("no PEM certificate")
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    Some(token.trim()).filter(|token| scheme.eq_ignore_ascii_case("bearer") && !token.is_empty())
}

fn subject(certificate: &CertificateDer<'_>) -> Option<User> {
    let (_, parsed) = X509Certificate::from_der(certificate).ok()?;
    let username = parsed.subject().iter_common_name().last()?.as_str().ok()?.to_owned();
    let organizations = parsed.subject().iter_organization().filter_map(|name| name.as_str().ok());
    let groups = organizations.chain(["system:authenticated"]).map(str::to_owned).collect();
    Some(User { username, groups, ..User::default() })
}
