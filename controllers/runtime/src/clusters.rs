//! Other clusters that controllers act in, each with a client and informers of its own.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kcm_client::election::Handover;
use kcm_client::{Client, Stop};
use kcm_informer::{Factory, Unready};
use parking_lot::Mutex;

/// How long a member may be catching up before work goes on without it.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long a worker waits for a member's reply.
const REPLY_LIMIT: Duration = Duration::from_secs(10);
/// How often a member's state is looked at. That takes no request.
const POLL: Duration = Duration::from_millis(250);

/// The clusters that objects can name, by kubeconfig context.
#[derive(Default)]
pub struct Clusters(BTreeMap<String, Site>);

/// What a context stands for.
pub enum Site {
    /// The manager's own cluster, whose client and caches serve.
    Home,
    /// Another cluster.
    Member(Arc<Member>),
    /// One that the operator has given up: it counts as empty, and nothing is written to it.
    Disabled,
}

/// Another cluster. Nothing waits for it, so ask [`Member::reach`] before trusting its caches.
pub struct Member {
    pub(crate) name: String,
    pub(crate) client: Client,
    pub(crate) factory: Factory,
    outage: Mutex<Option<Outage>>,
    listeners: Mutex<Vec<Box<dyn Fn() + Send>>>,
}

struct Outage {
    since: Instant,
    /// What made us ask for proof that the caches are current.
    doubt: Option<String>,
}

/// Whether a member's caches can be relied on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reach {
    /// They follow the server.
    Following,
    /// They probably will in a moment. This never lasts more than a few seconds.
    Pending,
    /// They do not, for this reason.
    Lost(String),
}

impl Member {
    /// A member that is read through `reader` and written through `writer`. Fails if no thread can be started.
    pub fn new(name: &str, reader: Client, writer: &Client) -> std::io::Result<Self> {
        Ok(Self {
            name: name.to_owned(),
            client: writer.impatient(REPLY_LIMIT),
            factory: Factory::new(reader)?,
            outage: Mutex::default(),
            listeners: Mutex::default(),
        })
    }

    /// Its present state.
    pub fn reach(&self) -> Reach {
        let mut outage = self.outage.lock();
        if self.factory.is_following() {
            *outage = None;
            return Reach::Following;
        }
        let Outage { since, doubt } = outage.get_or_insert(Outage { since: Instant::now(), doubt: None });
        let failure = self.factory.unready().into_iter().find_map(|unready| unready.failure);
        let silence = (since.elapsed() > PATIENCE).then(|| "it does not answer".to_owned());
        failure.or(doubt.clone()).or(silence).map_or(Reach::Pending, Reach::Lost)
    }

    /// Takes the member for lost until its caches are proved to show all that it has stored by now.
    pub(crate) fn doubt(&self, reason: &str) {
        let mut outage = self.outage.lock();
        if self.factory.is_following() || outage.as_ref().is_none_or(|outage| outage.doubt.is_none()) {
            *outage = Some(Outage { since: Instant::now(), doubt: Some(reason.to_owned()) });
            self.factory.take_over(&Handover::default());
        }
    }

    /// Calls `listener` whenever the member is lost or regained.
    pub(crate) fn add_listener(&self, listener: impl Fn() + Send + 'static) {
        self.listeners.lock().push(Box::new(listener));
    }

    async fn announce_changes(self: Arc<Self>) {
        let mut was_lost = false;
        loop {
            tokio::time::sleep(POLL).await;
            match (self.reach(), was_lost) {
                (Reach::Lost(reason), false) => tracing::warn!(cluster = self.name, reason, "out of reach"),
                (Reach::Following, true) => tracing::info!(cluster = self.name, "in reach again"),
                _ => continue,
            }
            was_lost = !was_lost;
            self.listeners.lock().iter().for_each(|listener| listener());
        }
    }
}

impl FromIterator<(String, Site)> for Clusters {
    fn from_iter<I: IntoIterator<Item = (String, Site)>>(sites: I) -> Self {
        Self(sites.into_iter().collect())
    }
}

impl Clusters {
    /// Every context, in order of name.
    pub fn sites(&self) -> impl Iterator<Item = (&str, &Site)> {
        self.0.iter().map(|(name, site)| (name.as_str(), site))
    }

    /// The other clusters.
    pub fn members(&self) -> impl Iterator<Item = &Arc<Member>> {
        self.0.values().filter_map(|site| if let Site::Member(member) = site { Some(member) } else { None })
    }

    /// Starts the members' informers, which run until `stop`. Call this once.
    pub fn start(&self, stop: &Stop) {
        for member in self.members() {
            member.factory.start(stop);
            let announcing = stop.clone().run_until_cancelled_owned(member.clone().announce_changes());
            member.client.runtime().spawn(announcing);
        }
    }

    /// See [`Factory::take_over`]. A predecessor leaves no record of the members.
    pub fn take_over(&self) {
        self.members().for_each(|member| member.factory.take_over(&Handover::default()));
    }

    /// The members whose caches cannot be relied on.
    pub fn unready(&self) -> Vec<Unready> {
        let unready = |member: &Arc<Member>| {
            let failure = match member.reach() {
                Reach::Following => return None,
                Reach::Pending => None,
                Reach::Lost(reason) => Some(reason),
            };
            Some(Unready { what: format!("cluster {}", member.name), failure, is_essential: false })
        };
        self.members().filter_map(unready).collect()
    }
}
