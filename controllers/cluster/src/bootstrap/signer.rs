//! Keeps one signature of the kubeconfig in `kube-public/cluster-info` for each token that may sign.

use std::collections::BTreeMap;
use std::sync::Arc;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jiff::Timestamp;
use kcm_client::Client;
use kcm_informer::{Cached, Factory, Informer, ObjectKey, Scope, Typed};
use kcm_model::{ConfigMap, Secret};
use kcm_runtime::{AnyController, Builder, Next, Reconciler, Result, Writer};
use serde_json::json;

/// The name of this controller's service account.
pub const COMPONENT: &str = "bootstrap-signer";

const NAMESPACE: &str = "kube-public";
const NAME: &str = "cluster-info";
const SIGNATURE_PREFIX: &str = "jws-kubeconfig-";

struct Signer {
    tokens: Informer<Secret>,
}

/// The controller, wired to its informers.
pub fn controller(factory: &Factory, client: &Client) -> Result<Box<dyn AnyController>> {
    let info = factory.scoped(
        ConfigMap::RESOURCE,
        Scope { namespace: NAMESPACE, field: Some(("metadata.name", NAME)), ..Scope::default() },
    )?;
    let tokens = super::tokens(factory)?;
    let builder = Builder::with_queue_name(COMPONENT, "bootstrap_signer_queue", client, &info);
    Ok(Box::new(builder.watches(&tokens, |_| [ObjectKey::new(NAMESPACE, NAME)]).build(Signer { tokens })))
}

impl Reconciler for Signer {
    type Object = ConfigMap;
    type State = ();

    fn sync(&self, info: &ConfigMap, (): &mut (), writer: &mut Writer<'_>) -> Result<Next> {
        let data = signed(&info.data, &self.tokens.list(), Timestamp::now());
        if data != info.data {
            writer.update(info, &json!({"data": data}))?;
        }
        Ok(Next::Idle)
    }
}

fn signed(
    data: &BTreeMap<String, String>,
    tokens: &[Arc<Secret>],
    now: Timestamp,
) -> BTreeMap<String, String> {
    let mut signed = data.clone();
    if let Some(kubeconfig) = data.get("kubeconfig") {
        signed.retain(|key, _| !key.starts_with(SIGNATURE_PREFIX));
        for (id, secret) in tokens.iter().filter_map(|token| signing_key(token, now)) {
            signed.insert(format!("{SIGNATURE_PREFIX}{id}"), detached_signature(kubeconfig, id, secret));
        }
    }
    signed
}

/// A token's ID and secret, if it is well-formed, current and meant for signing.
fn signing_key(token: &Secret, now: Timestamp) -> Option<(&str, &[u8])> {
    let id = token.meta().key.name.strip_prefix("bootstrap-token-")?;
    let usable = id.len() == 6
        && id.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit())
        && token.get("token-id") == id.as_bytes()
        && token.get("usage-bootstrap-signing") == b"true"
        && super::expiry(token.get("expiration")).is_none_or(|expiry| now <= expiry);
    Some((id, token.get("token-secret"))).filter(|(_, secret)| usable && !secret.is_empty())
}

/// A JWS without its payload (RFC 7515, appendix F).
fn detached_signature(content: &str, id: &str, secret: &[u8]) -> String {
    let header = BASE64_URL_SAFE_NO_PAD.encode(json!({"alg": "HS256", "kid": id}).to_string());
    let input = format!("{header}.{}", BASE64_URL_SAFE_NO_PAD.encode(content));
    let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret), input.as_bytes());
    format!("{header}..{}", BASE64_URL_SAFE_NO_PAD.encode(signature))
}
