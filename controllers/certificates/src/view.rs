//! The cached form of a CertificateSigningRequest.

use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::certificates::v1;
use kcm_client::Resource;
use kcm_informer::{Document, View};
use kcm_model::{Condition, Conditions};
use serde::Deserialize;
use serde_json::{Value, json};

pub type Csr = Document<CsrView>;

pub const UPDATED: &str = "lastUpdateTime";

#[derive(Deserialize)]
pub struct CsrView {
    pub spec: Spec,
    #[serde(default)]
    pub status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub request: ByteString,
    pub signer_name: String,
    pub expiration_seconds: Option<i64>,
    pub usages: Vec<String>,
    pub username: String,
    pub uid: String,
    pub groups: Vec<String>,
    pub extra: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Status {
    pub conditions: Conditions,
    pub certificate: ByteString,
}

impl View for CsrView {
    const RESOURCE: Resource = Resource::of::<v1::CertificateSigningRequest>();
}

impl CsrView {
    pub fn is(&self, condition: &str) -> bool {
        self.status.conditions.holding(condition).is_some()
    }

    pub fn is_issued(&self) -> bool {
        !self.status.certificate.0.is_empty()
    }

    /// The fields of a status that has one more condition.
    pub fn with_condition(&self, r#type: &str, reason: &str, message: &str) -> Value {
        let now = Timestamp::now();
        let condition = Condition::new(r#type, "True", reason, message, now).with_time(UPDATED, now);
        json!({"conditions": Vec::from_iter(self.status.conditions.0.iter().chain([&condition]))})
    }
}
