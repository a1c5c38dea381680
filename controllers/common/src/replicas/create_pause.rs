//! Holds back creates that would be in vain: kubelets keep rejecting the pods, or the namespace is terminating.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kcm_informer::Uid;
use kcm_model::Pod;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(120);
const TERMINATING_NAMESPACE_PAUSE: Duration = Duration::from_secs(300);

/// One owner's back-off.
#[derive(Default)]
pub struct CreatePause {
    /// Pods made since the last rejection that are neither ready nor rejected yet. Older pods prove nothing: a
    /// healthy one must not reset the back-off, nor a rejected one count twice.
    on_trial: HashSet<Uid>,
    /// The fingerprint of the template that they were made from.
    template: u64,
    /// Rounds of creates in a row that ended in a rejection.
    rejections: u32,
    until: Option<Instant>,
}

impl CreatePause {
    pub(super) fn created(&mut self, pod: Uid, template: u64) {
        self.on_trial.insert(pod);
        self.template = template;
    }

    pub(super) fn namespace_is_terminating(&mut self, now: Instant) {
        self.until = Some(now + TERMINATING_NAMESPACE_PAUSE);
    }

    pub(super) fn remaining(&self, now: Instant) -> Option<Duration> {
        self.until.filter(|&until| until > now).map(|until| until - now)
    }

    /// Judges the owner's pods, finished ones included. Returns an Event's message if a pause begins.
    pub(super) fn observe(
        &mut self,
        pods: &[Arc<Pod>],
        template: impl FnOnce() -> u64,
        now: Instant,
    ) -> Option<String> {
        if self.rejections > 0 && template() != self.template {
            *self = Self::default();
        }
        if self.on_trial.is_empty() {
            return None;
        }
        let judged = std::mem::take(&mut self.on_trial);
        let judged: Vec<_> = pods.iter().filter(|pod| judged.contains(&pod.meta.uid)).collect();
        if judged.iter().any(|pod| pod.ready) {
            (self.rejections, self.until) = (0, None);
        }
        let Some((name, reason)) =
            judged.iter().find_map(|pod| Some((&pod.meta.key.name, pod.rejection.as_ref()?)))
        else {
            let undecided = judged.iter().filter(|pod| pod.is_active() && !pod.ready);
            self.on_trial = undecided.map(|pod| pod.meta.uid.clone()).collect();
            return None;
        };
        self.rejections = self.rejections.saturating_add(1);
        // The first rejection is replaced at once.
        let doublings = self.rejections.checked_sub(2)?;
        let pause = FIRST_PAUSE.saturating_mul(2u32.saturating_pow(doublings)).min(LONGEST_PAUSE);
        self.until = Some(now + pause);
        Some(format!("Pod {name} was rejected by its node ({reason}); creating no pods for {pause:?}"))
    }
}

#[cfg(test)]
mod tests {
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
                pod.meta.uid = self.pods.len().to_string().into();
                self.pause.created(pod.meta.uid.clone(), 1);
                self.pods.push(Arc::new(pod));
            }
            self.sync(1)
        }

        fn sync(&mut self, template: u64) -> u64 {
            self.pause.observe(&self.pods, || template, self.now);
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
    fn a_rejection_counts_once_and_a_new_template_ends_the_pause() {
        let mut owner = Owner::new();
        assert_eq!([0; 3].map(|_| owner.round(&[false])), [0, 1, 2]);
        assert_eq!([1, 1, 2].map(|template| owner.sync(template)), [2, 2, 0]);
    }
}
