//! Obtains credentials, and renews them when they age or are refused.

mod plugin;
mod service_account;
mod stored;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use plugin::Plugin;
use reqwest::header::HeaderValue;
use rustls::sign::CertifiedKey;
pub(crate) use service_account::ServiceAccount;
pub(crate) use stored::{Material, Stored};
use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::Error;

/// The least time between two attempts to renew, however often the server says 401.
const RENEWAL_PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Credential {
    pub authorization: Option<HeaderValue>,
    pub certificate: Option<Arc<CertifiedKey>>,
    /// How long until it should be renewed. `None` means when it is refused.
    renew_in: Option<Duration>,
}

#[derive(Clone)]
pub(crate) enum Source {
    Stored(Stored),
    Plugin(Plugin),
    ServiceAccount(Box<ServiceAccount>),
}

pub(crate) struct Authenticator {
    source: Source,
    state: Arc<Mutex<Option<Attempt>>>,
}

/// The last attempt to obtain a credential. After a failure the one before stays in use, if there is one.
struct Attempt {
    at: Instant,
    outcome: Result<Arc<Credential>, Error>,
    renew_in: Option<Duration>,
}

impl Authenticator {
    pub fn new(source: Source) -> Self {
        Self { source, state: Arc::default() }
    }

    /// The credential to use now. `refused` is one that the server has just answered 401 to.
    pub async fn credential(&self, refused: Option<&Arc<Credential>>) -> Result<Arc<Credential>, Error> {
        // Held during a renewal, so that a burst of requests causes only one.
        let state = self.state.clone().lock_owned().await;
        let previous = state.as_ref().and_then(|last| last.outcome.clone().ok());
        if let Some(last) = &*state {
            let was_refused = refused.zip(previous.as_ref()).is_some_and(|(a, b)| Arc::ptr_eq(a, b));
            let renew_in = if was_refused { Some(RENEWAL_PAUSE) } else { last.renew_in };
            if renew_in.is_none_or(|renew_in| last.at.elapsed() < renew_in.max(RENEWAL_PAUSE)) {
                return last.outcome.clone();
            }
        }
        // A task of its own, so that a caller's time limit does not kill a slow plugin again and again.
        tokio::spawn(Self::renew(self.source.clone(), state, previous)).await.unwrap_or(Err(Error::Stopped))
    }

    async fn renew(
        source: Source,
        mut state: OwnedMutexGuard<Option<Attempt>>,
        previous: Option<Arc<Credential>>,
    ) -> Result<Arc<Credential>, Error> {
        let obtained = match &source {
            Source::Stored(stored) => stored.read().map_err(Error::Credentials),
            Source::Plugin(plugin) => plugin.run().await.map_err(Error::Credentials),
            Source::ServiceAccount(account) => account.request_token().await,
        };
        let renew_in = obtained.as_ref().map_or(Some(RENEWAL_PAUSE), |credential| credential.renew_in);
        let outcome = obtained.map(Arc::new).or_else(|error| {
            let previous = previous.ok_or_else(|| error.clone())?;
            tracing::warn!(error = error.to_string(), "keeping the previous credentials");
            Ok(previous)
        });
        state.insert(Attempt { at: Instant::now(), outcome, renew_in }).outcome.clone()
    }
}

impl Credential {
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.authorization == other.authorization && same_certificate(&self.certificate, &other.certificate)
    }
}

pub(crate) fn same_certificate(a: &Option<Arc<CertifiedKey>>, b: &Option<Arc<CertifiedKey>>) -> bool {
    a.as_ref().map(|a| &a.cert) == b.as_ref().map(|b| &b.cert)
}

fn authorization(scheme: &str, secret: &[u8]) -> Result<HeaderValue, String> {
    let secret = Some(secret.trim_ascii()).filter(|secret| !secret.is_empty()).ok_or("the token is empty")?;
    let header = HeaderValue::from_bytes(&[scheme.as_bytes(), secret].join(&b' '));
    let mut header = header.map_err(|_| "the token holds a control character")?;
    header.set_sensitive(true);
    Ok(header)
}
