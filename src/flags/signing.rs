//! The flags of the controller that signs certificates.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use kcm_certificates::signer::{Authority, Signer};
use serde_json::{Value, json};

use super::{above_zero, path};

#[derive(Debug, Args)]
pub struct SigningFlags {
    /// The longest that a certificate is valid
    #[arg(long, value_name = "DURATION", default_value = "8760h0m0s", value_parser = above_zero)]
    pub cluster_signing_duration: Duration,

    /// The certificate authority that signs for every signer
    #[arg(long, value_name = "FILE", default_value = "", hide_default_value = true)]
    cluster_signing_cert_file: String,

    /// Its key
    #[arg(long, value_name = "FILE", default_value = "", hide_default_value = true)]
    cluster_signing_key_file: String,

    /// The certificate authority for kubernetes.io/kubelet-serving
    #[arg(long, value_name = "FILE", default_value = "", hide_default_value = true)]
    cluster_signing_kubelet_serving_cert_file: String,

    /// Its key
    #[arg(long, value_name = "FILE", default_value = "", hide_default_value = true)]
    cluster_signing_kubelet_serving_key_file: String,

    /// The certificate authority for kubernetes.io/kube-apiserver-client-kubelet
    #[arg(long, value_name = "FILE", default_value = "", hide_default_value = true)]
    cluster_signing_kubelet_client_cert_file: String,

    /// Its key
    #[arg(long, value_name = "FILE", default_value = "", hide_default_value = true)]
    cluster_signing_kubelet_client_key_file: String,

    /// The certificate authority for kubernetes.io/kube-apiserver-client
    #[arg(long, value_name = "FILE", default_value = "", hide_default_value = true)]
    cluster_signing_kube_apiserver_client_cert_file: String,

    /// Its key
    #[arg(long, value_name = "FILE", default_value = "", hide_default_value = true)]
    cluster_signing_kube_apiserver_client_key_file: String,

    /// The certificate authority for kubernetes.io/legacy-unknown
    #[arg(long, value_name = "FILE", default_value = "", hide_default_value = true)]
    cluster_signing_legacy_unknown_cert_file: String,

    /// Its key
    #[arg(long, value_name = "FILE", default_value = "", hide_default_value = true)]
    cluster_signing_legacy_unknown_key_file: String,
}

impl SigningFlags {
    /// For `/configz`.
    pub fn sections(&self) -> Value {
        let [serving, kubelet, client, legacy] =
            self.own_files().map(|(_, [certificate, key])| json!({"CertFile": certificate, "KeyFile": key}));
        json!({"CSRSigningController": {
            "ClusterSigningDuration": format!("{:?}", self.cluster_signing_duration),
            "ClusterSigningCertFile": self.cluster_signing_cert_file,
            "ClusterSigningKeyFile": self.cluster_signing_key_file,
            "KubeletServingSignerConfiguration": serving,
            "KubeletClientSignerConfiguration": kubelet,
            "KubeAPIServerClientSignerConfiguration": client,
            "LegacyUnknownSignerConfiguration": legacy,
        }})
    }

    fn shared_files(&self) -> [&str; 2] {
        [&self.cluster_signing_cert_file, &self.cluster_signing_key_file]
    }

    fn own_files(&self) -> [(Signer, [&str; 2]); 4] {
        [
            (
                Signer::KubeletServing,
                [
                    &self.cluster_signing_kubelet_serving_cert_file,
                    &self.cluster_signing_kubelet_serving_key_file,
                ],
            ),
            (
                Signer::KubeletClient,
                [
                    &self.cluster_signing_kubelet_client_cert_file,
                    &self.cluster_signing_kubelet_client_key_file,
                ],
            ),
            (
                Signer::Client,
                [
                    &self.cluster_signing_kube_apiserver_client_cert_file,
                    &self.cluster_signing_kube_apiserver_client_key_file,
                ],
            ),
            (
                Signer::LegacyUnknown,
                [
                    &self.cluster_signing_legacy_unknown_cert_file,
                    &self.cluster_signing_legacy_unknown_key_file,
                ],
            ),
        ]
    }

    pub fn name_a_file(&self) -> bool {
        self.own_files()
            .map(|(_, files)| files)
            .iter()
            .chain([&self.shared_files()])
            .any(|files| *files != ["", ""])
    }

    pub fn authorities(&self) -> Result<Vec<(Signer, Authority)>> {
        let mut authorities = Vec::new();
        for (signer, own) in self.own_files() {
            let shared = self.shared_files();
            ensure!(
                own == ["", ""] || shared == ["", ""],
                "--cluster-signing-cert-file and -key-file go with no signer's own files"
            );
            match if own == ["", ""] { shared } else { own }.map(path) {
                [Some(certificate), Some(key)] => {
                    authorities.push((
                        signer,
                        Authority::open(certificate, key)
                            .with_context(|| format!("the authority of {}", signer.name()))?,
                    ));
                }
                [None, None] => {}
                _ => bail!(
                    "the authority of {} needs both a --cluster-signing certificate and its key",
                    signer.name()
                ),
            }
        }
        Ok(authorities)
    }
}
