//! Creates objects with `generateName` so that a repeat cannot make two.
//!
//! We draw the name as the server would. If the outcome is unknown, the next sync uses the same name again.

use std::collections::HashSet;
use std::fmt::Display;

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
    slot: String,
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
        self.create_generated_for(resource, namespace, manifest, &vec![""; count], |_, _| {})
    }

    /// Like [`Writer::create_generated`], with one object for each slot, such as a node or an index. `adapt` fits
    /// the manifest to a slot, over whatever it set for the one before.
    pub fn create_generated_for<S: Display>(
        &mut self,
        resource: &Resource,
        namespace: &str,
        manifest: &Value,
        slots: &[S],
        adapt: impl Fn(&mut Value, &S),
    ) -> Vec<Result<Meta, Error>> {
        let Some(cache) =
            &self.caches.of(resource).filter(|_| manifest["metadata"]["generateName"].is_string())
        else {
            let problem = format!("creating {resource} takes a generateName and a declared cache");
            return vec![Err(Error::InvalidRequest(problem)); slots.len()];
        };
        let (mut manifest, mut drawn) = (manifest.clone(), HashSet::new());
        let (mut stand_ins, mut names, mut requests) = (Vec::new(), Vec::new(), Vec::new());
        for slot in slots {
            adapt(&mut manifest, slot);
            let prefix = manifest["metadata"]["generateName"].as_str().unwrap_or_default();
            let prefix = ObjectKey::new(namespace, &prefix[..prefix.floor_char_boundary(MAX_PREFIX_LENGTH)]);
            let step = || Step::Create { count: 1, manifest: manifest.clone() };
            if let Some(stand_in) = self.drafted(resource, &prefix, step) {
                stand_ins.push(Ok(stand_in));
                continue;
            }
            let slot = slot.to_string();
            let name = match self.expectations.take_doubtful_create(resource, &prefix, &slot) {
                Some(key) => Name { key, slot, doubtful: true },
                None => loop {
                    let key = ObjectKey::new(namespace, &draw(&prefix.name));
                    if !cache.contains(&key) && drawn.insert(key.clone()) {
                        break Name { key, slot, doubtful: false };
                    }
                },
            };
            manifest["metadata"]["name"] = name.key.name.as_str().into();
            requests
                .push(Request::create(resource.collection(namespace), &manifest).accept(Accept::Metadata));
            names.push(name);
        }
        if self.is_planning() {
            return stand_ins;
        }
        let replies = self.client.call_all(requests);

        let mut conclude = |Name { key, slot, mut doubtful }, reply| {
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
                self.expectations.doubt_create(cache, key, slot);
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
