//! Holds back creates that would be in vain: new pods keep being rejected, or the namespace is terminating.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kcm_client::events::Severity;
use kcm_informer::{Document, Uid};
use kcm_model::{Pod, Selecting, Selector};
use kcm_runtime::Writer;

use super::{Creation, template};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(120);
const TERMINATING_NAMESPACE_PAUSE: Duration = Duration::from_secs(300);
/// A rejection this long after the last pause starts a new series.
const FORGIVEN_AFTER: Duration = Duration::from_secs(600);

/// One owner's back-off.
#[derive(Default)]
pub struct CreatePause {
    /// Pods that we made and that are neither ready nor rejected yet, with the round that made them. Other pods
    /// prove nothing: an old healthy one must not reset the back-off, nor an old rejected one count twice.
    on_trial: HashMap<Uid, u64>,
    /// A round of creates ends with its first rejection.
    round: u64,
    /// The fingerprint of the template that pods were last made from.
    template: u64,
    /// Rounds in a row that ended in a rejection.
    rejections: u32,
    until: Option<Instant>,
}

impl CreatePause {
    /// Judges the owner's pods, finished ones included, and records an Event if a pause begins.
    pub fn review<V: Selecting>(&mut self, owner: &Document<V>, pods: &[Arc<Pod>], writer: &Writer<'_>) {
        if let Some(notice) =
            self.observe(pods, owner.selector(), || template::fingerprint(owner), Instant::now())
        {
            writer.event(Severity::Warning, "ReplacementBackOff", &notice);
        }
    }

    /// Puts the pods that the owner has just made on trial.
    pub fn note<V>(&mut self, owner: &Document<V>, creation: &Creation) {
        let template = template::fingerprint(owner);
        creation.pods.iter().for_each(|pod| self.created(pod.uid.clone(), template));
        if creation.is_namespace_terminating {
            self.until = Some(Instant::now() + TERMINATING_NAMESPACE_PAUSE);
        }
    }

    /// What is left of the pause, if there is one.
    pub fn remaining(&self, now: Instant) -> Option<Duration> {
        self.until.filter(|&until| until > now).map(|until| until - now)
    }

    /// When to sync again, given what was left of the pause as this sync decided whether to create.
    pub fn wake_in(&self, was_left: Option<Duration>) -> Option<Duration> {
        self.remaining(Instant::now()).or(was_left.map(|_| Duration::ZERO))
    }

    fn created(&mut self, pod: Uid, template: u64) {
        self.on_trial.insert(pod, self.round);
        self.template = template;
    }

    /// Returns an Event's message if a pause begins.
    fn observe(
        &mut self,
        pods: &[Arc<Pod>],
        selector: &Selector,
        template: impl FnOnce() -> u64,
        now: Instant,
    ) -> Option<String> {
        let calm = self.until.is_some_and(|until| now - until > FORGIVEN_AFTER);
        if calm || (self.rejections > 0 && template() != self.template) {
            (self.rejections, self.until) = (0, None);
        }
        let (on_trial, mut cause) = (std::mem::take(&mut self.on_trial), None);
        for (pod, &round) in pods.iter().filter_map(|pod| Some((pod, on_trial.get(&pod.meta.uid)?))) {
            if let Some(fault) = fault(pod, selector) {
                cause = cause.or((round == self.round).then_some(fault));
            } else if pod.ready {
                (self.rejections, self.until) = (0, None);
            } else if pod.is_active() {
                self.on_trial.insert(pod.meta.uid.clone(), round);
            }
        }
        let cause = cause?;
        self.round += 1;
        self.rejections = self.rejections.saturating_add(1);
        // The first rejection is replaced at once.
        let double = |times| FIRST_PAUSE.saturating_mul(2u32.saturating_pow(times)).min(LONGEST_PAUSE);
        let pause = self.rejections.checked_sub(2).map(double);
        self.until = Some(now + pause.unwrap_or_default());
        pause.map(|pause| format!("{cause}; creating no pods for {pause:?}"))
    }
}

fn fault(pod: &Pod, selector: &Selector) -> Option<String> {
    let name = &pod.meta.key.name;
    match &pod.rejection {
        Some(reason) => Some(format!("Pod {name} was rejected by its node ({reason})")),
        // A webhook that rewrites the label would have each pod released and replaced without end.
        None => (!selector.matches(&pod.meta.labels))
            .then(|| format!("New pod {name} does not match the selector")),
    }
}

#[cfg(test)]
mod tests {
    use kcm_informer::Labels;
    use kcm_model::Phase;

    use super::*;

    struct Owner {
        pause: CreatePause,
        pods: Vec<Arc<Pod>>,
        now: Instant,
    }

    impl Owner {
        fn new() -> Self {
            Self { pause: CreatePause::default(), pods: Vec::new(), now: Instant::now() }
        }

        /// Waits out the pause, creates pods that end as `fates` say (ready or rejected), and returns the next pause.
        fn round(&mut self, fates: &[bool]) -> u64 {
            self.now += self.pause.remaining(self.now).unwrap_or_default();
            for &ready in fates {
                let mut pod = Pod { ready, phase: Phase::Running, ..Pod::default() };
                if !ready {
                    (pod.phase, pod.rejection) = (Phase::Failed, Some("OutOfcpu".into()));
                }
                pod.meta.labels = Labels::from_iter([("app", "web")]);
                pod.meta.uid = self.pods.len().to_string().into();
                self.pause.created(pod.meta.uid.clone(), 1);
                self.pods.push(Arc::new(pod));
            }
            self.sync(1)
        }

        fn sync(&mut self, template: u64) -> u64 {
            let selector = Labels::from_iter([("app", "web")]).into();
            self.pause.observe(&self.pods, &selector, || template, self.now);
            self.pause.remaining(self.now).unwrap_or_default().as_secs()
        }
    }

    #[test]
    fn the_first_rejection_is_free_and_later_ones_wait_longer() {
        let mut owner = Owner::new();
        assert_eq!([0; 10].map(|_| owner.round(&[false, false])), [0, 1, 2, 4, 8, 16, 32, 64, 120, 120]);
    }

    #[test]
    fn only_a_new_healthy_pod_resets_the_back_off() {
        let mut owner = Owner::new();
        let rounds: [&[bool]; 6] = [&[true, false], &[false], &[false], &[true], &[false], &[false]];
        assert_eq!(rounds.map(|fates| owner.round(fates)), [0, 1, 2, 0, 0, 1]);
    }

    #[test]
    fn a_sibling_that_gets_ready_after_the_rejection_ends_the_pause() {
        let mut owner = Owner::new();
        assert_eq!([0; 2].map(|_| owner.round(&[false])), [0, 1]);
        let mut sibling = Pod { rejection: None, phase: Phase::Pending, ..Pod::clone(&owner.pods[0]) };
        sibling.meta.uid = "sibling".into();
        owner.pause.created(sibling.meta.uid.clone(), 1);
        owner.pods.push(Arc::new(sibling));
        assert_eq!(owner.round(&[false]), 2);
        Arc::make_mut(&mut owner.pods[2]).ready = true;
        assert_eq!(owner.sync(1), 0);
    }

    #[test]
    fn old_rejections_are_forgiven() {
        let mut owner = Owner::new();
        assert_eq!([0; 3].map(|_| owner.round(&[false])), [0, 1, 2]);
        owner.now += Duration::from_secs(603);
        assert_eq!([0; 2].map(|_| owner.round(&[false])), [0, 1]);
    }

    #[test]
    fn a_new_pod_that_the_selector_misses_counts_as_rejected() {
        let mut owner = Owner::new();
        owner.round(&[false]);
        owner.pause.created(Uid::default(), 1);
        owner.pods.push(Arc::default());
        assert_eq!(owner.sync(1), 1);
    }

    #[test]
    fn a_rejection_counts_once_and_a_new_template_ends_the_pause() {
        let mut owner = Owner::new();
        assert_eq!([0; 3].map(|_| owner.round(&[false])), [0, 1, 2]);
        assert_eq!([1, 1, 2].map(|template| owner.sync(template)), [2, 2, 0]);
    }
}
