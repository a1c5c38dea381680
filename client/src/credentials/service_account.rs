//! Tokens of a service account, from the TokenRequest API.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use jiff::Timestamp;
use k8s_openapi::api::core::v1;
use serde::Deserialize;
use serde_json::json;

use super::{Credential, authorization};
use crate::{Client, Error, Request, Resource};

const ACCOUNTS: Resource = Resource::of::<v1::ServiceAccount>();
const LIFETIME: Duration = Duration::from_secs(3600);
/// The share of a token's lifetime after which it is renewed.
const RENEW_AFTER: f64 = 0.8;

#[derive(Clone)]
pub(crate) struct ServiceAccount {
    /// Someone who may create the account and its tokens.
    pub issuer: Client,
    pub namespace: String,
    pub name: String,
}

#[derive(Deserialize)]
struct Reply {
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    token: String,
    expiration_timestamp: Timestamp,
}

impl ServiceAccount {
    /// Boxed, since sending a request can lead back here.
    pub fn request_token(&self) -> BoxFuture<'_, Result<Credential, Error>> {
        async move {
            // Wrapped, so that the caller does not take this failure for the outcome of its own request.
            let failed = |reason: String| {
                Error::Credentials(format!("service account {}/{}: {reason}", self.namespace, self.name))
            };
            let status = self.token_status().await.map_err(|error| match error {
                Error::Stopped => error,
                _ => failed(error.to_string()),
            })?;
            let time_left = Duration::try_from(status.expiration_timestamp.duration_since(Timestamp::now()));
            Ok(Credential {
                authorization: Some(authorization("Bearer", status.token.as_bytes()).map_err(failed)?),
                certificate: None,
                // An expiry in the past only means that the clocks differ.
                renew_in: Some(time_left.unwrap_or(LIFETIME).min(LIFETIME).mul_f64(RENEW_AFTER)),
            })
        }
        .boxed()
    }

    async fn token_status(&self) -> Result<Status, Error> {
        let Self { issuer, namespace, name } = self;
        let body = json!({"spec": {"expirationSeconds": LIFETIME.as_secs()}});
        let request = Request::create(ACCOUNTS.object(namespace, name).join("token"), &body);
        let mut reply = issuer.send(&request).await;
        if reply.as_ref().is_err_and(Error::is_not_found) {
            let account =
                Request::create(ACCOUNTS.collection(namespace), &json!({"metadata": {"name": name}}));
            reply = match issuer.send(&account).await {
                Err(error) if !error.is_already_exists() => Err(error),
                _ => issuer.send(&request).await,
            };
        }
        Ok(reply?.json::<Reply>()?.status)
    }
}
