//! Where the API server is, and who we are to it.

mod kubeconfig;

use std::io::Read;
use std::path::Path;

use reqwest::Url;
use reqwest::header::HeaderMap;

use crate::credentials::{Material, Source, Stored};
use crate::tls::Trust;

/// The most that is read of a kubeconfig, or of a file that it names.
const MAX_FILE_BYTES: u64 = 16 << 20;

/// Where Kubernetes mounts a pod's token and the cluster's certificate authority.
const SERVICE_ACCOUNT_FOLDER: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// An API server and credentials for it.
#[derive(Clone)]
pub struct Config {
    pub(crate) endpoint: Endpoint,
    pub(crate) source: Source,
    /// `Impersonate-*`
    pub(crate) impersonation: HeaderMap,
}

#[derive(Clone)]
pub(crate) struct Endpoint {
    pub server: Url,
    pub trust: Trust,
    /// The name to ask for and verify in place of the server's host.
    pub server_name: Option<String>,
    pub proxy: Option<Url>,
}

/// Why a configuration cannot be used: one line, which never quotes a credential.
#[derive(Debug, thiserror::Error)]
#[error("{origin}: {reason}")]
pub struct ConfigError {
    origin: String,
    reason: String,
}

impl Config {
    /// Loads the current context of a kubeconfig, in YAML or JSON.
    pub fn from_kubeconfig(path: &Path) -> Result<Self, ConfigError> {
        Self::load(Some(path), None)
    }

    /// Loads another context of a kubeconfig.
    pub fn from_context(path: &Path, context: &str) -> Result<Self, ConfigError> {
        kubeconfig::load(path, Some(context), None).map_err(|reason| ConfigError {
            origin: format!("kubeconfig {path:?}, context {context:?}"),
            reason,
        })
    }

    /// Chooses as Kubernetes' own components do: `server` overrides the kubeconfig's, and with neither this must
    /// be running in a pod.
    pub fn load(kubeconfig: Option<&Path>, server: Option<&str>) -> Result<Self, ConfigError> {
        let (origin, config) = match (kubeconfig, server) {
            (Some(path), _) => (format!("kubeconfig {path:?}"), kubeconfig::load(path, None, server)),
            (None, Some(server)) => ("--master".to_owned(), parse_server(server, false).map(Self::anonymous)),
            (None, None) => {
                let variable = |name| std::env::var(name).unwrap_or_default();
                let (host, port) = (variable("KUBERNETES_SERVICE_HOST"), variable("KUBERNETES_SERVICE_PORT"));
                return Self::in_cluster(&host, &port, Path::new(SERVICE_ACCOUNT_FOLDER));
            }
        };
        config.map_err(|reason| ConfigError { origin, reason })
    }

    /// The configuration of a pod whose `token` and `ca.crt` are in `folder`.
    pub fn in_cluster(host: &str, port: &str, folder: &Path) -> Result<Self, ConfigError> {
        let load = || {
            if host.is_empty() || port.is_empty() {
                return Err("KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT are not set".to_owned());
            }
            let host = if host.contains(':') { format!("[{host}]") } else { host.to_owned() };
            let mut config = Self::anonymous(parse_server(&format!("https://{host}:{port}"), true)?);
            config.endpoint.trust = Trust::from_pem(&read(&folder.join("ca.crt"))?)?;
            config.source = Stored { token: Some(Material::File(folder.join("token"))), ..Stored::default() }
                .checked()?;
            Ok(config)
        };
        load().map_err(|reason| ConfigError {
            origin: "no kubeconfig is given, and not in a pod".to_owned(),
            reason,
        })
    }

    /// A server that asks for no credentials, such as `kubectl proxy`.
    pub fn anonymous(server: Url) -> Self {
        let endpoint = Endpoint { server, trust: Trust::System, server_name: None, proxy: None };
        Self { endpoint, source: Source::Stored(Stored::default()), impersonation: HeaderMap::new() }
    }

    /// The certificate authority in PEM, if one is given.
    pub fn authority(&self) -> Option<&[u8]> {
        let Trust::Roots(_, pem) = &self.endpoint.trust else { return None };
        Some(pem)
    }

    /// The API server's address.
    pub fn server(&self) -> &Url {
        &self.endpoint.server
    }
}

/// A bare `host:port` is HTTPS if there is anything to do TLS with.
fn parse_server(server: &str, has_tls: bool) -> Result<Url, String> {
    let scheme = if server.contains("://") {
        ""
    } else if has_tls {
        "https://"
    } else {
        "http://"
    };
    Url::parse(&format!("{scheme}{server}"))
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        // The address is logged, so it may hold no credential.
        .filter(|url| !url.authority().contains('@') && url.query().is_none())
        .ok_or_else(|| "server must be a URL such as https://host:6443".to_owned())
}

pub(crate) fn read(path: &Path) -> Result<Vec<u8>, String> {
    read_unnamed(path).map_err(|reason| format!("{path:?}: {reason}"))
}

fn read_unnamed(path: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| error.to_string())?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(format!("larger than {} MiB", MAX_FILE_BYTES >> 20));
    }
    Ok(bytes)
}
