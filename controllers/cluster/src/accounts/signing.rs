//! Signs the long-lived tokens of service accounts.

use anyhow::{Context, anyhow};
use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{self, EcdsaKeyPair, EcdsaSigningAlgorithm, KeyPair, RsaKeyPair};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use kcm_client::tls;
use kcm_informer::Meta;
use kcm_runtime::Result;
use serde_json::json;

const CURVES: [(&str, &EcdsaSigningAlgorithm); 3] = [
    ("ES256", &signature::ECDSA_P256_SHA256_FIXED_SIGNING),
    ("ES384", &signature::ECDSA_P384_SHA384_FIXED_SIGNING),
    ("ES512", &signature::ECDSA_P521_SHA512_FIXED_SIGNING),
];

/// The private key whose tokens the API server accepts.
pub struct Signer {
    key: Key,
    /// The encoded first part of every token.
    header: String,
}

enum Key {
    Rsa(RsaKeyPair),
    Ecdsa(EcdsaKeyPair),
}

impl Signer {
    /// Takes the first private key in `pem`. The error never quotes it.
    pub fn from_pem(pem: &[u8]) -> Result<Self> {
        let parse = |der: &[u8]| {
            if let Ok(key) = RsaKeyPair::from_pkcs8(der).or_else(|_| RsaKeyPair::from_der(der)) {
                return Some(("RS256", key.public_key().as_der().ok()?, Key::Rsa(key)));
            }
            CURVES.into_iter().find_map(|(algorithm, curve)| {
                let key = EcdsaKeyPair::from_private_key_der(curve, der).ok()?;
                Some((algorithm, key.public_key().as_der().ok()?, Key::Ecdsa(key)))
            })
        };
        let parsed = tls::private_key(pem).and_then(|key| parse(key.secret_der()));
        let (algorithm, public_key, key) =
            parsed.context("not an unencrypted RSA (2048 to 8192 bits) or ECDSA key in PEM")?;
        let key_id = BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, public_key.as_ref()));
        Ok(Self {
            key,
            header: BASE64_URL_SAFE_NO_PAD.encode(json!({"alg": algorithm, "kid": key_id}).to_string()),
        })
    }

    /// A token for `account` that is valid for as long as the Secret `secret` holds it.
    pub(super) fn token(&self, account: &Meta, secret: &str) -> Result<String> {
        let (namespace, name) = (&account.key.namespace, &account.key.name);
        let claims = json!({
            "iss": "kubernetes/serviceaccount",
            "sub": format!("system:serviceaccount:{namespace}:{name}"),
            "kubernetes.io/serviceaccount/namespace": namespace,
            "kubernetes.io/serviceaccount/secret.name": secret,
            "kubernetes.io/serviceaccount/service-account.name": name,
            "kubernetes.io/serviceaccount/service-account.uid": account.uid,
        });
        let (signed, random) = (
            format!("{}.{}", self.header, BASE64_URL_SAFE_NO_PAD.encode(claims.to_string())),
            SystemRandom::new(),
        );
        let signature = match &self.key {
            Key::Rsa(key) => {
                let mut signature = vec![0; key.public_modulus_len()];
                key.sign(&signature::RSA_PKCS1_SHA256, &random, signed.as_bytes(), &mut signature)
                    .map(|()| signature)
            }
            Key::Ecdsa(key) => {
                key.sign(&random, signed.as_bytes()).map(|signature| signature.as_ref().to_vec())
            }
        };
        let signature = signature.map_err(|_| anyhow!("cannot sign a token"))?;
        Ok(format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
    }
}
