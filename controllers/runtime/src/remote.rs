//! Reading and writing one resource of another cluster, without ever waiting long for it.

use std::sync::Arc;

use kcm_client::{Error, Resource, Stop};
use kcm_informer::{
    Cached, Change, FormConflict, Freshness, Informer, Meta, MetaCache, ObjectKey, Typed, Write,
};

use crate::runner::Caches;
use crate::{Builder, Member, Reach, Result, Writer};

const UNSEEN: &str = "its watch has not shown a write";

/// One resource of a [`Member`].
pub struct Remote<T> {
    member: Arc<Member>,
    informer: Informer<T>,
    caches: Caches,
}

impl<T: Typed> Remote<T> {
    /// The resource of `T` in `member`. Ask before the clusters are started.
    pub fn new(member: &Arc<Member>) -> Result<Self, FormConflict> {
        let informer = member.factory.informer::<T>()?;
        let cache = Unwaited { member: member.clone(), cache: Arc::new(informer.clone()) };
        let caches = Caches { declared: vec![Arc::new(cache)], discovery: None };
        Ok(Self { member: member.clone(), informer, caches })
    }
}

impl<T> Remote<T> {
    /// The cache, which may be empty or outdated unless [`Remote::reach`] says otherwise.
    pub fn informer(&self) -> &Informer<T> {
        &self.informer
    }

    /// See [`Member::reach`].
    pub fn reach(&self) -> Reach {
        self.member.reach()
    }
}

impl<T: Cached> Builder<T> {
    /// Like [`Builder::watches`], but the controller starts without that cache. The keys that `affected` lists are
    /// synced whenever the cluster is lost or regained.
    pub fn watches_remote<W: Cached, K: IntoIterator<Item = ObjectKey>>(
        self,
        remote: &Remote<W>,
        map: impl Fn(&Change<W>) -> K + Send + 'static,
        affected: impl Fn() -> Vec<ObjectKey> + Send + 'static,
    ) -> Self {
        let (member, informer) = (remote.member.clone(), remote.informer.clone());
        self.on_start(move |queue| {
            let same_queue = queue.clone();
            informer.add_handler(move |change| map(change).into_iter().for_each(|key| queue.add(key)));
            member.add_listener(move || affected().into_iter().for_each(|key| same_queue.add(key)));
        })
    }
}

impl Writer<'_> {
    /// Calls `work` with a writer for another cluster. Events still go to this one.
    ///
    /// A request that gets no answer has the member taken for lost, and further calls then fail at once.
    pub fn abroad<T, R>(
        &mut self,
        remote: &Remote<T>,
        work: impl FnOnce(&mut Writer<'_>) -> Result<R>,
    ) -> Result<R> {
        let member = &remote.member;
        if let Reach::Lost(reason) = member.reach() {
            anyhow::bail!("out of reach: {reason}");
        }
        self.draft.iter_mut().for_each(|draft| draft.cluster = Some(member.name.clone()));
        let outcome = work(&mut Writer {
            client: &member.client,
            caches: &remote.caches,
            recorder: self.recorder,
            subject: self.subject,
            expectations: self.expectations,
            draft: self.draft.as_deref_mut(),
            waits_for: None,
            retry_within: None,
        });
        self.draft.iter_mut().for_each(|draft| draft.cluster = None);
        let failure = outcome.as_ref().err().and_then(|error| error.downcast_ref::<Error>());
        if let Some(silence @ (Error::Unreachable(_) | Error::Interrupted(_))) = failure {
            member.doubt(&silence.to_string());
        }
        outcome
    }
}

/// A member's cache, as far as expectations go. A write that it is slow to show frees its key, and has the whole
/// member distrusted in its place.
struct Unwaited {
    member: Arc<Member>,
    cache: Arc<dyn MetaCache>,
}

impl Freshness for Unwaited {
    fn resource(&self) -> &Resource {
        self.cache.resource()
    }

    fn wait_for_sync(&self, _: &Stop) -> bool {
        true
    }

    fn contains(&self, key: &ObjectKey) -> bool {
        self.cache.contains(key)
    }

    fn has_seen(&self, write: &Write) -> bool {
        let is_hopeless = !self.cache.has_seen(write) && !self.cache.is_following();
        if is_hopeless {
            self.member.doubt(UNSEEN);
        }
        is_hopeless || self.cache.has_seen(write)
    }

    fn when_seen(&self, write: Write, wake: Box<dyn FnOnce() + Send>) {
        self.cache.when_seen(write, wake);
    }

    fn read_fresh(&self, key: &ObjectKey) -> Result<Option<Meta>, Error> {
        self.cache.read_fresh(key)
    }

    fn is_current(&self, _: &ObjectKey) -> Result<bool, Error> {
        self.member.doubt(UNSEEN);
        Ok(true)
    }
}
