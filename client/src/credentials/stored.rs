//! Credentials that are in the kubeconfig, or in files that it names.

use std::path::PathBuf;
use std::time::Duration;

use super::{Credential, Source, authorization};
use crate::{config, tls};

/// Files are read again this often, so that rotated ones are picked up before the old ones expire.
const REREAD_AFTER: Duration = Duration::from_secs(50);

#[derive(Clone)]
pub(crate) enum Material {
    Inline(Vec<u8>),
    File(PathBuf),
}

#[derive(Clone, Default)]
pub(crate) struct Stored {
    pub token: Option<Material>,
    /// `user:password` in base64.
    pub login: Option<String>,
    /// With its key.
    pub certificate: Option<(Material, Material)>,
}

impl Material {
    pub fn read(&self) -> Result<Vec<u8>, String> {
        match self {
            Self::Inline(bytes) => Ok(bytes.clone()),
            Self::File(path) => config::read(path),
        }
    }
}

impl Stored {
    pub fn is_empty(&self) -> bool {
        self.token.is_none() && self.login.is_none() && self.certificate.is_none()
    }

    /// Reads everything once, so that a fault shows at start.
    pub fn checked(self) -> Result<Source, String> {
        self.read().map(|_| Source::Stored(self))
    }

    pub fn read(&self) -> Result<Credential, String> {
        let authorization = match (&self.token, &self.login) {
            (Some(_), Some(_)) => return Err("a token and a username exclude each other".to_owned()),
            (Some(token), None) => Some(authorization("Bearer", &token.read()?)?),
            (None, Some(login)) => Some(authorization("Basic", login.as_bytes())?),
            (None, None) => None,
        };
        let pair = |(certificate, key): &(Material, Material)| {
            tls::certified_key(&certificate.read()?, &key.read()?)
        };
        let certificate = self.certificate.as_ref().map(pair).transpose()?;
        Ok(Credential { authorization, certificate, renew_in: Some(REREAD_AFTER) })
    }
}
