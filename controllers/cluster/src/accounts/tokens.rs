//! Fills in Secrets of the type `kubernetes.io/service-account-token`, and deletes those whose account is gone.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kcm_client::Client;
use kcm_informer::{Cached, Factory, Index, Informer, Meta, ObjectKey, Typed};
use kcm_model::{Secret, ServiceAccount, TokenAccount};
use kcm_runtime::{AnyController, DeleteOptions, Next, Result, Task, TaskBuilder, WorkKey, Writer};
use serde_json::{Value, json};

use super::{Signer, account_key, is_meant};

/// This controller's name in the user agent. It acts as the manager itself.
pub const COMPONENT: &str = "tokens-controller";

/// A Secret with its account, which is still needed after the Secret has gone.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Key {
    secret: ObjectKey,
    account: TokenAccount,
}

impl Key {
    fn of(token: &Secret) -> Self {
        Self { secret: token.meta().key.clone(), account: token.account().clone() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.secret.fmt(f)
    }
}

impl WorkKey for Key {
    fn object(&self) -> &ObjectKey {
        &self.secret
    }
}

struct ByAccount;

impl Index<Secret> for ByAccount {
    type Value = ObjectKey;

    fn values(token: &Secret) -> impl Iterator<Item = ObjectKey> {
        std::iter::once(account_key(token))
    }
}

struct Tokens {
    tokens: Informer<Secret>,
    accounts: Informer<ServiceAccount>,
    signer: Signer,
    authority: String,
}

/// The controller. `authority` is put beside each token, unless it is empty.
pub fn controller(
    factory: &Factory,
    client: &Client,
    signer: Signer,
    authority: String,
) -> Result<Box<dyn AnyController>> {
    let (tokens, accounts) = (super::token_secrets(factory)?, factory.informer::<ServiceAccount>()?);
    let by_account = tokens.index::<ByAccount>();
    let builder = TaskBuilder::new(COMPONENT, "serviceaccount_tokens_secret", client)
        .watches(&tokens, |change| [Key::of(change.object())])
        .watches(&accounts, move |change| {
            by_account.get(&change.object().meta().key).into_iter().map(|token| Key::of(&token))
        });
    Ok(Box::new(builder.build(Tokens { tokens, accounts, signer, authority })))
}

impl Task for Tokens {
    type Key = Key;

    fn run(&self, key: &Key, writer: &mut Writer<'_>) -> Result<Next> {
        match self.tokens.get(&key.secret) {
            Some(token) => self.sync(&token, writer)?,
            None => self.unlist(key, writer)?,
        }
        Ok(Next::Idle)
    }
}

impl Tokens {
    fn sync(&self, token: &Secret, writer: &mut Writer<'_>) -> Result<()> {
        let (key, wanted) = (account_key(token), token.account());
        let is_complete = !token.get("token").is_empty()
            && !token.get("namespace").is_empty()
            && (self.authority.is_empty() || token.get("ca.crt") == self.authority.as_bytes());
        if token.meta().is_terminating()
            || (is_complete
                && self.accounts.get(&key).is_some_and(|account| is_meant(wanted, account.meta())))
        {
            return Ok(());
        }
        // Neither a deletion nor a signature rests on the cache's word about the account.
        match writer
            .find::<Meta>(&ServiceAccount::RESOURCE, &key)?
            .filter(|account| is_meant(wanted, account))
        {
            Some(_) if is_complete => {}
            Some(account) => drop(writer.update(token, &self.completed(token, &account)?)?),
            None => {
                let options = DeleteOptions { only_unchanged: true, ..DeleteOptions::default() };
                writer.delete(&Secret::RESOURCE, token.meta(), options)?;
            }
        }
        Ok(())
    }

    fn completed(&self, token: &Secret, account: &Meta) -> Result<Value> {
        let (ObjectKey { namespace, name }, mut whole) = (&token.meta().key, token.parse::<Value>()?);
        let mut set = |key: &str, value: &str| whole["data"][key] = BASE64_STANDARD.encode(value).into();
        if !self.authority.is_empty() {
            set("ca.crt", &self.authority);
        }
        if token.get("namespace").is_empty() {
            set("namespace", namespace);
        }
        if token.get("token").is_empty() {
            set("token", &self.signer.token(account, name)?);
        }
        whole["metadata"]["annotations"]["kubernetes.io/service-account.uid"] = json!(account.uid);
        Ok(whole)
    }

    /// Takes a deleted Secret off its account's list.
    fn unlist(&self, Key { secret, account: wanted }: &Key, writer: &mut Writer<'_>) -> Result<()> {
        let key = ObjectKey::new(&secret.namespace, &wanted.name);
        let account = writer.find::<ServiceAccount>(&ServiceAccount::RESOURCE, &key)?;
        if let Some(account) =
            account.filter(|account| is_meant(wanted, account.meta()) && account.lists_secret(&secret.name))
        {
            let whole: Value = account.parse()?;
            let listed = whole["secrets"].as_array().into_iter().flatten();
            let kept: Vec<_> = listed.filter(|entry| entry["name"] != secret.name.as_str()).collect();
            writer.update(&account, &json!({"secrets": kept}))?;
        }
        Ok(())
    }
}
