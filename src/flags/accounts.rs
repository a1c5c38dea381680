//! The flags of the controllers for service accounts, and the files that they name.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use kcm_client::{Config, tls};
use kcm_cluster::accounts::Signer;
use serde_json::{Value, json};

use super::{above_zero, path};

#[derive(Debug, Args)]
pub struct AccountFlags {
    /// Token Secrets that may be synced at once
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u16).range(1..))]
    pub concurrent_serviceaccount_token_syncs: u16,

    /// The RSA or ECDSA key that signs token Secrets; without one they are not filled in
    #[arg(long, value_name = "FILE", default_value = "", hide_default_value = true)]
    pub service_account_private_key_file: String,

    /// The certificate authority for token Secrets and kube-root-ca.crt; without one, the kubeconfig's
    #[arg(long, value_name = "FILE", default_value = "", hide_default_value = true)]
    pub root_ca_file: String,

    /// How long a generated token may go unused before it is invalidated, and then before it is deleted
    #[arg(long, value_name = "DURATION", default_value = "8760h0m0s", value_parser = above_zero)]
    pub legacy_service_account_token_clean_up_period: Duration,
}

impl AccountFlags {
    /// Its part of `/configz`.
    pub fn sections(&self) -> Value {
        json!({
            "SAController": {
                "ServiceAccountKeyFile": self.service_account_private_key_file,
                "ConcurrentSATokenSyncs": self.concurrent_serviceaccount_token_syncs,
                "RootCAFile": self.root_ca_file,
            },
            "LegacySATokenCleaner": {"CleanUpPeriod": format!("{:?}", self.legacy_service_account_token_clean_up_period)},
        })
    }

    pub fn token_signer(&self) -> Result<Option<Signer>> {
        let read = |path| {
            let signer = std::fs::read(&path).map_err(Into::into).and_then(|pem| Signer::from_pem(&pem));
            signer.with_context(|| format!("--service-account-private-key-file {path:?}"))
        };
        path(&self.service_account_private_key_file).map(read).transpose()
    }

    /// The text that pods are given to verify the API server. It may be empty.
    pub fn root_authority(&self, config: &Config) -> Result<String> {
        let read = |path| {
            let pem = std::fs::read(path)?;
            ensure!(tls::certificates(&pem).is_some(), "no PEM certificate");
            Ok(pem)
        };
        let pem = match path(&self.root_ca_file) {
            Some(path) => read(&path).with_context(|| format!("--root-ca-file {path:?}"))?,
            None => config.authority().unwrap_or_default().to_vec(),
        };
        Ok(without_private_keys(&String::from_utf8_lossy(tls::without_bom(&pem))))
    }
}

/// Some tools keep an authority's key in the same file, and this text is readable in every namespace.
fn without_private_keys(pem: &str) -> String {
    let mut is_inside = false;
    let is_public = |line: &&str| {
        let is_boundary = line.contains("PRIVATE KEY-----");
        is_inside = if is_boundary { !line.contains("-----END") } else { is_inside };
        !is_inside && !is_boundary
    };
    pem.split_inclusive('\n').filter(is_public).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_beside_the_authority_is_not_published() {
        let block = |label: &str| format!("-----BEGIN {label}-----\r\nAAAA\r\n-----END {label}-----\r\n");
        let certificate = block("CERTIFICATE");
        let bundle =
            ["# ours\n", &block("EC PRIVATE KEY"), &certificate, &block("PRIVATE KEY"), &certificate]
                .concat();
        assert_eq!(without_private_keys(&bundle), format!("# ours\n{certificate}{certificate}"));
    }
}
