//! Creates objects with `generateName` so that a repeat cannot make two.
//!
//! We draw the name as the server would. If the outcome is unknown, the next sync uses the same name again.

use std::collections::HashSet;

use kcm_client::{Accept, Error, Request, Resource};
use kcm_informer::{Meta, ObjectKey, Write};
use serde_json::Value;

use crate::Writer;
use crate::plan::Step;

const SUFFIX_LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const SUFFIX_LENGTH: usize = 5;
const MAX_PREFIX_LENGTH: usize = 63 - SUFFIX_LENGTH;

struct Name {
    key: ObjectKey,
    /// Whether an earlier create under this name may have gone through.
    doubtful: bool,
}

impl Writer<'_> {
    /// Creates `count` copies of `manifest` at once, each named after its `metadata.generateName`.
    ///
    /// The resource must be among the controller's declared caches.
    pub fn create_generated(
        &mut self,
        resource: &Resource,
        namespace: &str,
        manifest: &Value,
        count: usize,
    ) -> Vec<Result<Meta, Error>> {
        let (Some(cache), Some(prefix)) =
            (&self.caches.of(resource), manifest["metadata"]["generateName"].as_str())
        else {
            let problem = format!("creating {resource} takes a generateName and a declared cache");
            return vec![Err(Error::InvalidRequest(problem)); count];
        };
        let step = || Step::Create { count, manifest: manifest.clone() };
        if let Some(stand_in) = self.drafted(resource, &ObjectKey::new(namespace, prefix), step) {
            return vec![Ok(stand_in); count];
        }
        let prefix = &prefix[..prefix.floor_char_boundary(MAX_PREFIX_LENGTH)];
        let mut drawn = HashSet::new();
        let mut next_name = || match self.expectations.take_doubtful_create(resource, namespace, prefix) {
            Some(key) => Name { key, doubtful: true },
            None => loop {
                let key = ObjectKey::new(namespace, &draw(prefix));
                if !cache.contains(&key) && drawn.insert(key.clone()) {
                    break Name { key, doubtful: false };
                }
            },
        };
        let names: Vec<_> = (0..count).map(|_| next_name()).collect();

        let mut manifest = manifest.clone();
        let request = |name: &Name| {
            manifest["metadata"]["name"] = name.key.name.as_str().into();
            Request::create(resource.collection(namespace), &manifest).accept(Accept::Metadata)
        };
        let replies = self.client.call_all(names.iter().map(request).collect());

        let mut conclude = |Name { key, mut doubtful }, reply| {
            let mut outcome = self.confirm(resource, reply, None);
            if outcome.as_ref().is_err_and(Error::is_already_exists) {
                let holder = cache.read_fresh(&key);
                if let Ok(Some(holder)) = &holder
                    && (doubtful || self.subject.is_some_and(|(_, owner)| holder.is_controlled_by(owner)))
                {
                    self.expectations.expect(cache, Write::from_reply(holder));
                    outcome = Ok(holder.clone());
                }
                doubtful = holder.is_err();
            }
            // A refusal does not clear an earlier doubt: the first try may be what used up the quota.
            if outcome.as_ref().is_err_and(|error| doubtful || error.outcome_is_unknown()) {
                self.expectations.doubt_create(cache, key);
            }
            outcome
        };
        names.into_iter().zip(replies).map(|(name, reply)| conclude(name, reply)).collect()
    }
}

fn draw(prefix: &str) -> String {
    let letter = |_| char::from(SUFFIX_LETTERS[fastrand::usize(..SUFFIX_LETTERS.len())]);
    prefix.chars().chain((0..SUFFIX_LENGTH).map(letter)).collect()
}
