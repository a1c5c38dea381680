//! When a node was last heard of. Only changes count, on our own clock, since a node's clock can be anywhere.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use kcm_informer::{Meta, Version};
use kcm_model::{Lease, Node};

use super::Settings;

pub struct Pulse {
    pub node: Meta,
    /// Whether it has a Ready condition, and the heartbeat of that.
    status: Signal<(bool, Option<Timestamp>)>,
    lease: Signal<Option<(Timestamp, i32)>>,
    /// When its silence will have lasted too long.
    deadline: Instant,
    /// When it last gave a sign of life.
    heard: Option<Instant>,
}

/// The newest state seen of something, whether from the cache or from the server.
struct Signal<T>(Version, T);

impl<T: PartialOrd> Signal<T> {
    /// Returns whether this is a newer state with another value.
    fn advance(&mut self, version: &Version, value: T) -> bool {
        // Versions go back when etcd is restored, and times do not.
        if value <= self.1 && (*version == self.0 || version.is_behind(&self.0)) {
            return false;
        }
        std::mem::replace(self, Self(version.clone(), value)).1 != self.1
    }
}

fn status_of(node: &Node) -> (bool, Option<Timestamp>) {
    (node.condition("Ready").is_some(), node.heartbeat)
}

impl Pulse {
    pub fn new(node: &Node, lease: Option<&Lease>, settings: &Settings, now: Instant) -> Self {
        let age =
            |time: Timestamp| Duration::try_from(Timestamp::now().duration_since(time)).unwrap_or_default();
        let renewed = lease.and_then(|lease| lease.renewed);
        let grace = match (node.condition("Ready"), renewed) {
            (None, None) => {
                settings.startup_grace.saturating_sub(node.meta.created.map(age).unwrap_or_default())
            }
            (None, Some(_)) => settings.startup_grace,
            (Some(_), _) => settings.grace,
        };
        let last_sign = node.heartbeat.max(renewed.map(|(second, _)| second));
        Self {
            node: node.meta.clone(),
            status: Signal(node.meta.version.clone(), status_of(node)),
            lease: Signal(lease.map(|lease| lease.meta.version.clone()).unwrap_or_default(), renewed),
            deadline: now + grace,
            heard: now.checked_sub(last_sign.map(age).unwrap_or_default()),
        }
    }

    pub fn observe(&mut self, node: &Node, lease: Option<&Lease>, settings: &Settings, now: Instant) {
        let has_renewed = lease.is_some_and(|lease| self.lease.advance(&lease.meta.version, lease.renewed));
        if self.status.advance(&node.meta.version, status_of(node)) || has_renewed {
            let grace =
                if node.condition("Ready").is_some() { settings.grace } else { settings.startup_grace };
            (self.deadline, self.heard) = (now + grace, Some(now));
        }
    }

    /// Gives the node a whole grace period from now, after a time in which it could not be heard.
    pub fn excuse(&mut self, settings: &Settings, now: Instant) {
        self.deadline = self.deadline.max(now + settings.grace);
    }

    pub fn is_overdue(&self, now: Instant) -> bool {
        now > self.deadline
    }

    /// Whether it has spoken so recently that it cannot have fallen silent along with a node that is now overdue.
    pub fn is_lively(&self, settings: &Settings, now: Instant) -> bool {
        self.heard.is_some_and(|heard| now - heard < settings.grace / 2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lifecycle::zones::tests::settings;

    #[test]
    fn only_a_newer_lease_with_another_time_is_a_sign_of_life() {
        let node = Node { conditions: [("Ready".into(), "True".into())].into(), ..Node::default() };
        let lease = |version: &str, second| Lease {
            meta: Meta { version: version.into(), ..Meta::default() },
            renewed: Some((Timestamp::from_second(second).unwrap(), 0)),
        };
        let (start, settings) = (Instant::now(), settings());
        let at = |second| start + Duration::from_secs(second);
        for (later, expected) in [
            (lease("5", 9), true),
            (lease("4", 1), true),
            (lease("4", 10), false),
            (lease("6", 9), true),
            (lease("6", 1), false),
        ] {
            let mut pulse = Pulse::new(&node, Some(&lease("5", 9)), &settings, start);
            pulse.observe(&node, Some(&later), &settings, at(40));
            assert_eq!(
                (pulse.is_overdue(at(50)), pulse.is_overdue(at(51)), pulse.is_lively(&settings, at(51))),
                (false, expected, !expected)
            );
        }
    }
}
