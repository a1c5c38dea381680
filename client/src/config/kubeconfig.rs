//! Reads a kubeconfig file.

use std::collections::BTreeMap;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Config, parse_server, read_unnamed};
use crate::credentials::{Material, Plugin, Source, Stored};
use crate::tls::Trust;

/// Where a cluster keeps settings for an exec plugin.
const EXEC_EXTENSION: &str = "client.authentication.k8s.io/exec";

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
#[derive(Clone, Copy)]
struct Section<'a> {
    settings: &'a Value,
    folder: &'a Path,
}

/// Without a `context` it takes the current one.
pub(super) fn load(path: &Path, context: Option<&str>, server: Option<&str>) -> Result<Config, String> {
    let folder = path.parent().unwrap_or(Path::new(""));
    // The parser's own message can quote the file, keys included.
    let file: File =
        serde_saphyr::from_slice(&read_unnamed(path)?).map_err(|error| match error.location() {
            Some(at) => format!("not a valid kubeconfig at line {}, column {}", at.line(), at.column()),
            None => "not a valid kubeconfig in UTF-8".to_owned(),
        })?;
    let current = file.current_context.as_deref().filter(|name| !name.is_empty());
    let chosen = context.or(current).ok_or("current-context is not set")?;
    let context = Section::find(file.contexts.as_deref(), "context", chosen, folder)?;
    let cluster = context.text("cluster")?.ok_or("the context names no cluster")?;
    let cluster = Section::find(file.clusters.as_deref(), "cluster", cluster, folder)?;
    let user = match context.text("user")? {
        Some(user) => Section::find(file.users.as_deref(), "user", user, folder)?,
        None => Section { settings: &Value::Null, folder },
    };

    let trust = cluster.trust()?;
    let has_tls = !matches!(trust, Trust::System) || user.pem("client-certificate")?.is_some();
    let server = server.or(cluster.text("server")?).ok_or("the cluster has no server")?;
    let mut config = Config::anonymous(parse_server(server, has_tls)?);
    config.endpoint.proxy = cluster.proxy()?;
    config.impersonation = user.impersonation()?;
    // Credentials never travel in the clear.
    if config.server().scheme() == "https" {
        config.endpoint.trust = trust;
        config.endpoint.server_name = cluster.text("tls-server-name")?.map(str::to_owned);
        config.source = user.source(cluster, config.server())?;
    }
    Ok(config)
}

impl<'a> Section<'a> {
    fn find(entries: Option<&'a [Entry]>, kind: &str, name: &str, folder: &'a Path) -> Result<Self, String> {
        let mut named =
            entries.into_iter().flatten().filter(|entry| entry.get("name").is_some_and(|n| n == name));
        let entry = named.next().ok_or_else(|| format!("{kind} {name:?} is not defined"))?;
        if named.next().is_some() {
            return Err(format!("{kind} {name:?} is defined twice"));
        }
        Ok(Self { settings: entry.get(kind).unwrap_or(&Value::Null), folder })
    }

    fn text(&self, key: &str) -> Result<Option<&'a str>, String> {
        match &self.settings[key] {
            Value::Null => Ok(None),
            Value::String(text) => Ok(Some(text.as_str()).filter(|text| !text.is_empty())),
            _ => Err(format!("{key} must be a string")),
        }
    }

    /// A setting of any other type, where null means the default.
    fn value<T: DeserializeOwned + Default>(&self, key: &str) -> Result<T, String> {
        let value = Option::<T>::deserialize(&self.settings[key]);
        value.map(Option::unwrap_or_default).map_err(|_| format!("{key} has the wrong type"))
    }

    fn file(&self, key: &str) -> Result<Option<Material>, String> {
        Ok(self.text(key)?.map(|name| Material::File(self.folder.join(name))))
    }

    /// PEM given inline as `<key>-data`, or else in the file named by `key`.
    fn pem(&self, key: &str) -> Result<Option<Material>, String> {
        let Some(data) = self.text(&format!("{key}-data"))? else { return self.file(key) };
        let pem = BASE64_STANDARD.decode(data.split_whitespace().collect::<String>());
        pem.map(|pem| Some(Material::Inline(pem))).map_err(|_| format!("{key}-data is not base64"))
    }

    fn trust(&self) -> Result<Trust, String> {
        match (self.pem("certificate-authority")?, self.value("insecure-skip-tls-verify")?) {
            (None, false) => Ok(Trust::System),
            (None, true) => Ok(Trust::Anyone),
            (Some(authority), false) => Trust::from_pem(&authority.read()?),
            (Some(_), true) => {
                Err("insecure-skip-tls-verify and a certificate authority exclude each other".to_owned())
            }
        }
    }

    fn proxy(&self) -> Result<Option<Url>, String> {
        let Some(proxy) = self.text("proxy-url")? else { return Ok(None) };
        // Go leaves name look-ups to a SOCKS proxy, which reqwest spells `socks5h`.
        let proxy = Url::parse(&proxy.replacen("socks5://", "socks5h://", 1)).ok();
        let proxy = proxy.filter(|url| matches!(url.scheme(), "http" | "https" | "socks5h"));
        proxy.map(Some).ok_or_else(|| "proxy-url must be an http, https or socks5 URL".to_owned())
    }

    fn source(&self, cluster: Self, server: &Url) -> Result<Source, String> {
        if !self.settings["auth-provider"].is_null() {
            return Err("auth-provider is not supported; use an exec plugin".to_owned());
        }
        let inline = self.text("token")?.map(|token| Material::Inline(token.into()));
        let password = self.text("password")?.unwrap_or_default();
        let stored = Stored {
            token: self.file("tokenFile")?.filter(|file| inline.is_none() || file.read().is_ok()).or(inline),
            login: self.text("username")?.map(|name| BASE64_STANDARD.encode(format!("{name}:{password}"))),
            certificate: match (self.pem("client-certificate")?, self.pem("client-key")?) {
                (Some(certificate), Some(key)) => Some((certificate, key)),
                (None, None) => None,
                _ => return Err("client-certificate and client-key must be given together".to_owned()),
            },
        };
        let exec = Self { settings: &self.settings["exec"], ..*self };
        // As in client-go, credentials that are given outright win over a plugin.
        if exec.settings.is_null() || !stored.is_empty() {
            stored.checked()
        } else {
            exec.plugin(cluster, server)
        }
    }

    fn plugin(&self, cluster: Self, server: &Url) -> Result<Source, String> {
        #[derive(Deserialize)]
        struct Variable {
            name: String,
            value: String,
        }

        let command = self.text("command")?.ok_or("exec has no command")?;
        let api_version = self.text("apiVersion")?.filter(|version| Plugin::API_VERSIONS.contains(version));
        let api_version = api_version
            .ok_or_else(|| format!("exec.apiVersion must be {}", Plugin::API_VERSIONS.join(" or ")))?;
        if self.text("interactiveMode")? == Some("Always") {
            return Err("the exec plugin needs a terminal, which a controller does not have".to_owned());
        }
        let mut info =
            json!({"apiVersion": api_version, "kind": "ExecCredential", "spec": {"interactive": false}});
        if self.value("provideClusterInfo")? {
            info["spec"]["cluster"] = cluster.info_for_plugin(server)?;
        }
        Ok(Source::Plugin(Plugin {
            // A bare name is looked up in PATH.
            command: if command.contains('/') { self.folder.join(command) } else { command.into() },
            args: self.value("args")?,
            env: self
                .value::<Vec<Variable>>("env")?
                .into_iter()
                .map(|variable| (variable.name, variable.value))
                .collect(),
            info,
        }))
    }

    fn info_for_plugin(&self, server: &Url) -> Result<Value, String> {
        let authority = self.pem("certificate-authority")?.map(|authority| authority.read()).transpose()?;
        let extensions: Vec<Value> = self.value("extensions")?;
        let extension = extensions.iter().find(|extension| extension["name"] == EXEC_EXTENSION);
        Ok(json!({
            "server": server.as_str().trim_end_matches('/'),
            "tls-server-name": self.text("tls-server-name")?,
            "insecure-skip-tls-verify": self.value::<bool>("insecure-skip-tls-verify")?,
            "certificate-authority-data": authority.map(|pem| BASE64_STANDARD.encode(pem)),
            "proxy-url": self.text("proxy-url")?,
            "config": extension.map(|extension| &extension["extension"]),
        }))
    }

    fn impersonation(&self) -> Result<HeaderMap, String> {
        let single = |key| self.text(key).map(|text| Vec::from_iter(text.map(str::to_owned)));
        let mut fields = vec![
            ("user".to_owned(), single("as")?),
            ("uid".to_owned(), single("as-uid")?),
            ("group".to_owned(), self.value("as-groups")?),
        ];
        let extra: BTreeMap<String, Vec<String>> = self.value("as-user-extra")?;
        fields.extend(
            extra.into_iter().map(|(key, values)| {
                (format!("extra-{}", utf8_percent_encode(&key, NON_ALPHANUMERIC)), values)
            }),
        );

        let mut headers = HeaderMap::new();
        for (field, value) in
            fields.iter().flat_map(|(field, values)| values.iter().map(move |value| (field, value)))
        {
            let header = HeaderName::try_from(format!("impersonate-{field}"))
                .ok()
                .zip(HeaderValue::try_from(value).ok());
            let added = header.and_then(|(name, value)| headers.try_append(name, value).ok());
            added.ok_or_else(|| format!("the impersonated {field} cannot be sent in a header"))?;
        }
        if !headers.is_empty() && !headers.contains_key("impersonate-user") {
            return Err("as-uid, as-groups and as-user-extra need as".to_owned());
        }
        Ok(headers)
    }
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

    /// The address and `Authorization` header of a kubeconfig.
    fn load(text: &str) -> Result<(String, Option<HeaderValue>), String> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("token"), "hush\r\n").unwrap();
        std::fs::write(folder.path().join("config"), text).unwrap();
        let config = super::load(&folder.path().join("config"), None, None)?;
        let Source::Stored(stored) = &config.source else { return Err("a plugin".to_owned()) };
        Ok((config.server().to_string(), stored.read()?.authorization))
    }

    #[test]
    fn files_as_people_save_them_load_alike() {
        for text in [
            CLEAN.to_owned(),
            CLEAN.replace('\n', "\r\n"),
            format!("\u{feff}{CLEAN}"),
            format!("---\n{CLEAN}preferences: null\n"),
            CLEAN.replace("https://127.0.0.1:6443", "127.0.0.1:6443\n    insecure-skip-tls-verify: true"),
            CLEAN.replace("token: hush", "token: hush\n    as-groups: null\n    exec: {command: unused}"),
            CLEAN.replace("token: hush", "token: hush\n    tokenFile: absent"),
            CLEAN.replace("token: hush", "token: old\n    tokenFile: token\n    exec: null"),
            serde_json::to_string_pretty(&serde_saphyr::from_str::<Value>(CLEAN).unwrap()).unwrap(),
        ] {
            let (server, authorization) = load(&text).unwrap();
            assert_eq!(server, "https://127.0.0.1:6443/");
            assert_eq!(authorization.unwrap(), "Bearer hush");
        }
    }

    #[test]
    fn a_token_is_not_sent_over_plain_http() {
        assert!(load(&CLEAN.replace("https", "http")).unwrap().1.is_none());
    }

    #[test]
    fn faults_are_named_without_quoting_credentials() {
        for (from, to, expected) in [
            ("current-context: main", "", "current-context is not set"),
            ("current-context: main", "current-context: other", r#"context "other" is not defined"#),
            ("name: broken", "name: main", r#"context "main" is defined twice"#),
            ("users:", "users: null\nothers:", r#"user "me" is not defined"#),
            ("https://", "ftp://", "server must be a URL"),
            ("6443", "6443\n    proxy-url: hush", "proxy-url must be"),
            ("https://", "https://hush@", "server must be a URL"),
            ("6443", "6443?token=hush", "server must be a URL"),
            ("6443", "6443\n    certificate-authority-data: aHVzaA==", "holds no PEM certificate"),
            ("6443", "6443\n    certificate-authority: gone.pem", r#"gone.pem": No such file"#),
            ("token: hush", "token: [hush", "not a valid kubeconfig at line"),
            ("token: hush", "token: [hush]", "token must be a string"),
            ("token: hush", "client-key-data: hush!", "client-key-data is not base64"),
            ("token: hush", "client-key-data: hush", "must be given together"),
            ("token: hush", "exec: {command: hush}", "exec.apiVersion must be"),
            ("token: hush", "auth-provider: {name: hush}", "auth-provider is not supported"),
            ("token: hush", "as-groups: [hush]", "need as"),
            ("token: hush", r#"as: "hush\r\nX: y""#, "cannot be sent in a header"),
            ("token: hush", "tokenFile: /dev/zero", "larger than 16 MiB"),
        ] {
            let reason = load(&CLEAN.replace(from, to)).err().unwrap();
            assert!(reason.contains(expected), "{reason}");
            assert!(!reason.contains("hush") && !reason.contains('\n'), "{reason}");
        }
    }
}
