//! Credentials that an exec plugin prints.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use super::{Credential, authorization};
use crate::tls;

const TIME_LIMIT: Duration = Duration::from_secs(60);
const MAX_OUTPUT_BYTES: u64 = 1 << 20;
/// Renewal comes this long before the stated expiry, for requests that are still queued.
const EXPIRY_MARGIN: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct Plugin {
    pub command: PathBuf,
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    /// The `ExecCredential` that is passed in.
    pub info: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Output {
    api_version: String,
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

impl Plugin {
    pub const API_VERSIONS: [&str; 2] =
        ["client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"];

    pub async fn run(&self) -> Result<Credential, String> {
        let output = tokio::time::timeout(TIME_LIMIT, self.output()).await;
        let output = output.unwrap_or_else(|_| Err(format!("no answer in {TIME_LIMIT:?}")));
        output
            .and_then(|output| self.parse(&output))
            .map_err(|reason| format!("exec plugin {:?}: {reason}", self.command))
    }

    async fn output(&self) -> Result<Vec<u8>, String> {
        let mut command = Command::new(&self.command);
        command.args(&self.args).envs(self.env.clone()).env("KUBERNETES_EXEC_INFO", self.info.to_string());
        let child = command.stdin(Stdio::null()).stdout(Stdio::piped()).kill_on_drop(true).spawn();
        let (mut child, mut output) = (child.map_err(|error| error.to_string())?, Vec::new());
        if let Some(stdout) = child.stdout.take() {
            stdout
                .take(MAX_OUTPUT_BYTES)
                .read_to_end(&mut output)
                .await
                .map_err(|error| error.to_string())?;
        }
        let status = child.wait().await.map_err(|error| error.to_string())?;
        if status.success() { Ok(output) } else { Err(status.to_string()) }
    }

    fn parse(&self, output: &[u8]) -> Result<Credential, String> {
        let output = serde_json::from_slice(output)
            .ok()
            .filter(|output: &Output| self.info["apiVersion"] == output.api_version);
        let status = output.ok_or("it printed no ExecCredential of the configured version")?.status;
        let given = |text: Option<String>| text.filter(|text| !text.is_empty()).map(String::into_bytes);
        let authorization = given(status.token).map(|token| authorization("Bearer", &token)).transpose()?;
        let certificate = given(status.client_certificate_data).zip(given(status.client_key_data));
        let certificate =
            certificate.map(|(certificate, key)| tls::certified_key(&certificate, &key)).transpose()?;
        if authorization.is_none() && certificate.is_none() {
            return Err("it printed neither a token nor a certificate with its key".to_owned());
        }
        let time_left = |expiry: Timestamp| {
            Duration::try_from(expiry.duration_since(Timestamp::now())).unwrap_or_default()
        };
        let renew_in =
            status.expiration_timestamp.map(|expiry| time_left(expiry).saturating_sub(EXPIRY_MARGIN));
        Ok(Credential { authorization, certificate, renew_in })
    }
}
