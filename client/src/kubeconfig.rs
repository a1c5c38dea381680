//! Reads the server's address and our credentials from a kubeconfig file.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::header::HeaderValue;
use reqwest::{Certificate, Identity, Url};
use serde::Deserialize;
use serde_json::Value;

use crate::error::root_cause;

/// The most that is read of a kubeconfig, or of a file that it names.
const MAX_FILE_BYTES: u64 = 16 << 20;

/// Ignoring one of these would reach another server, or act as another user, than the file says.
const UNSUPPORTED: [&str; 9] = [
    "proxy-url",
    "tls-server-name",
    "exec",
    "auth-provider",
    "username",
    "as",
    "as-uid",
    "as-groups",
    "as-user-extra",
];

/// Where the API server is, and who we are to it.
#[derive(Clone)]
pub struct Config {
    pub(crate) server: Url,
    /// `None` means the system's.
    pub(crate) roots: Option<Vec<Certificate>>,
    pub(crate) skip_verification: bool,
    pub(crate) identity: Option<Identity>,
    pub(crate) authorization: Option<HeaderValue>,
}

/// Why a kubeconfig cannot be used: one line, which never quotes a credential.
#[derive(Debug, thiserror::Error)]
#[error("kubeconfig {path:?}: {reason}")]
pub struct ConfigError {
    path: PathBuf,
    reason: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct File {
    current_context: Option<String>,
    contexts: Option<Vec<Entry>>,
    clusters: Option<Vec<Entry>>,
    users: Option<Vec<Entry>>,
}

/// Left untyped, so that a fault in an entry that is not in use does no harm.
type Entry = BTreeMap<String, Value>;

/// The settings of one context, cluster or user.
struct Section<'a> {
    settings: &'a Value,
    folder: &'a Path,
}

impl Config {
    /// Loads the current context of a kubeconfig, in YAML or JSON.
    pub fn from_kubeconfig(path: &Path) -> Result<Self, ConfigError> {
        let folder = path.parent().unwrap_or(Path::new(""));
        let config = read(path).and_then(|bytes| Self::parse(&bytes, folder));
        config.map_err(|reason| ConfigError { path: path.to_owned(), reason })
    }

    /// A server that asks for no credentials, such as `kubectl proxy`.
    pub fn anonymous(server: Url) -> Self {
        Self { server, roots: None, skip_verification: false, identity: None, authorization: None }
    }

    /// The API server's address.
    pub fn server(&self) -> &Url {
        &self.server
    }

    fn parse(bytes: &[u8], folder: &Path) -> Result<Self, String> {
        // The parser's own message can quote the file, keys included.
        let file: File = serde_saphyr::from_slice(bytes).map_err(|error| match error.location() {
            Some(at) => format!("not a valid kubeconfig at line {}, column {}", at.line(), at.column()),
            None => "not a valid kubeconfig in UTF-8".to_owned(),
        })?;
        let current =
            file.current_context.filter(|name| !name.is_empty()).ok_or("current-context is not set")?;
        let context = Section::find(file.contexts.as_deref(), "context", &current, folder)?;
        let cluster = context.text("cluster")?.ok_or("the current context names no cluster")?;
        let cluster = Section::find(file.clusters.as_deref(), "cluster", cluster, folder)?;

        let mut config = Self::anonymous(cluster.server()?);
        // Credentials never travel in the clear.
        if config.server.scheme() == "http" {
            return Ok(config);
        }
        config.roots = cluster.roots()?;
        config.skip_verification = cluster.settings["insecure-skip-tls-verify"] == true;
        if config.skip_verification && config.roots.is_some() {
            return Err("insecure-skip-tls-verify and a certificate authority exclude each other".to_owned());
        }
        if let Some(user) = context.text("user")? {
            let user = Section::find(file.users.as_deref(), "user", user, folder)?;
            config.identity = user.identity()?;
            config.authorization = user.authorization()?;
        }
        Ok(config)
    }
}

impl<'a> Section<'a> {
    fn find(entries: Option<&'a [Entry]>, kind: &str, name: &str, folder: &'a Path) -> Result<Self, String> {
        let mut named =
            entries.into_iter().flatten().filter(|entry| entry.get("name").is_some_and(|n| n == name));
        let entry = named.next().ok_or_else(|| format!("{kind} {name:?} is not defined"))?;
        if named.next().is_some() {
            return Err(format!("{kind} {name:?} is defined twice"));
        }
        let settings = entry.get(kind).unwrap_or(&Value::Null);
        match UNSUPPORTED.iter().find(|&&key| !settings[key].is_null() && settings[key] != "") {
            Some(key) => Err(format!("{kind} {name:?} uses {key}, which is not supported")),
            None => Ok(Self { settings, folder }),
        }
    }

    fn text(&self, key: &str) -> Result<Option<&'a str>, String> {
        match &self.settings[key] {
            Value::Null => Ok(None),
            Value::String(text) => Ok(Some(text.as_str()).filter(|text| !text.is_empty())),
            _ => Err(format!("{key} must be a string")),
        }
    }

    fn file(&self, key: &str) -> Result<Option<Vec<u8>>, String> {
        let Some(name) = self.text(key)? else { return Ok(None) };
        read(&self.folder.join(name)).map(Some).map_err(|reason| format!("{key} {name:?}: {reason}"))
    }

    /// PEM given inline as `<key>-data`, or else in the file named by `key`.
    fn pem(&self, key: &str) -> Result<Option<Vec<u8>>, String> {
        let Some(data) = self.text(&format!("{key}-data"))? else { return self.file(key) };
        let unwrapped: String = data.split_whitespace().collect();
        BASE64_STANDARD.decode(unwrapped).map(Some).map_err(|_| format!("{key}-data is not base64"))
    }

    fn server(&self) -> Result<Url, String> {
        let server = self.text("server")?.ok_or("the cluster has no server")?;
        Url::parse(server)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            // The address is logged, so it may hold no credential.
            .filter(|url| !url.authority().contains('@') && url.query().is_none())
            .ok_or_else(|| "server must be a URL such as https://host:6443".to_owned())
    }

    fn roots(&self) -> Result<Option<Vec<Certificate>>, String> {
        let Some(pem) = self.pem("certificate-authority")? else { return Ok(None) };
        let roots = Certificate::from_pem_bundle(&pem).ok().filter(|roots| !roots.is_empty());
        roots.map(Some).ok_or_else(|| "certificate-authority holds no PEM certificate".to_owned())
    }

    fn identity(&self) -> Result<Option<Identity>, String> {
        match (self.pem("client-certificate")?, self.pem("client-key")?) {
            (None, None) => Ok(None),
            (Some(certificate), Some(key)) => Identity::from_pem(&[certificate, key].join(&b'\n'))
                .map(Some)
                .map_err(|error| format!("client-certificate and client-key: {}", root_cause(&error))),
            _ => Err("client-certificate and client-key must be given together".to_owned()),
        }
    }

    fn authorization(&self) -> Result<Option<HeaderValue>, String> {
        let inline = self.text("token")?.map(|token| token.as_bytes().to_vec());
        let Some(token) = self.file("tokenFile")?.or(inline) else { return Ok(None) };
        let mut header = HeaderValue::from_bytes(&[b"Bearer ", token.trim_ascii()].concat())
            .map_err(|_| "the token holds a control character")?;
        header.set_sensitive(true);
        Ok(Some(header))
    }
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| error.to_string())?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(format!("larger than {} MiB", MAX_FILE_BYTES >> 20));
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "\
current-context: main
contexts:
- name: main
  context: {cluster: prod, user: me}
- name: broken
  context: 7
clusters:
- name: prod
  cluster:
    server: https://127.0.0.1:6443
users:
- name: me
  user:
    token: hush
";

    fn load(text: &str) -> Result<Config, String> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("token"), "hush\r\n").unwrap();
        std::fs::write(folder.path().join("config"), text).unwrap();
        Config::from_kubeconfig(&folder.path().join("config")).map_err(|error| error.reason)
    }

    #[test]
    fn files_as_people_save_them_load_alike() {
        for text in [
            CLEAN.to_owned(),
            CLEAN.replace('\n', "\r\n"),
            format!("\u{feff}{CLEAN}"),
            format!("---\n{CLEAN}preferences: null\n"),
            CLEAN.replace("token: hush", "token: old\n    tokenFile: token\n    exec: null"),
            serde_json::to_string_pretty(&serde_saphyr::from_str::<Value>(CLEAN).unwrap()).unwrap(),
        ] {
            let config = load(&text).unwrap();
            assert_eq!(config.server.as_str(), "https://127.0.0.1:6443/");
            assert_eq!(config.authorization.unwrap(), "Bearer hush");
        }
    }

    #[test]
    fn a_token_is_not_sent_over_plain_http() {
        assert!(load(&CLEAN.replace("https", "http")).unwrap().authorization.is_none());
    }

    #[test]
    fn faults_are_named_without_quoting_credentials() {
        for (from, to, expected) in [
            ("current-context: main", "", "current-context is not set"),
            ("current-context: main", "current-context: other", r#"context "other" is not defined"#),
            ("name: broken", "name: main", r#"context "main" is defined twice"#),
            ("users:", "users: null\nothers:", r#"user "me" is not defined"#),
            ("https://", "", "server must be a URL"),
            ("https://", "https://hush@", "server must be a URL"),
            ("6443", "6443?token=hush", "server must be a URL"),
            ("6443", "6443\n    certificate-authority-data: aHVzaA==", "holds no PEM certificate"),
            ("6443", "6443\n    certificate-authority: gone.pem", r#""gone.pem": No such file"#),
            ("token: hush", "token: [hush", "not a valid kubeconfig at line"),
            ("token: hush", "token: [hush]", "token must be a string"),
            ("token: hush", "client-key-data: hush!", "client-key-data is not base64"),
            ("token: hush", "client-key-data: hush", "must be given together"),
            ("token: hush", "exec: {command: hush}", "uses exec, which is not supported"),
            ("token: hush", "tokenFile: /dev/zero", "larger than 16 MiB"),
        ] {
            let reason = load(&CLEAN.replace(from, to)).err().unwrap();
            assert!(reason.contains(expected), "{reason}");
            assert!(!reason.contains("hush") && !reason.contains('\n'), "{reason}");
        }
    }
}
