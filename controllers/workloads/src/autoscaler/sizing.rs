//! From readings to a number of pods. Amounts are in thousandths, and all arithmetic saturates.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use kcm_model::{Phase, Pod};

use super::Settings;

/// What one pod used.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sample {
    pub value: i64,
    /// When the measuring began. Only samples of CPU have this.
    pub since: Option<Timestamp>,
}

/// What each pod should use.
#[derive(Clone, Copy)]
pub(super) enum Aim<'a> {
    Amount(i64),
    /// So many percent of what the function says that it requests.
    Share(u32, &'a dyn Fn(&Pod) -> Result<i64>),
}

/// A proposed size, and the readings behind it.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Estimate {
    pub replicas: u32,
    pub average: i64,
    pub utilization: Option<i32>,
}

/// Use and request.
type Load = (i128, i128);

impl Settings {
    fn tolerates(&self, ratio: f64) -> bool {
        (1.0 - self.tolerance..=1.0 + self.tolerance).contains(&ratio)
    }

    /// For a metric of each pod. Pods without a sample are assumed to speak against the change that the others propose.
    pub(super) fn size_by_pods(
        &self,
        current: u32,
        pods: &[Arc<Pod>],
        samples: &HashMap<String, Sample>,
        aim: Aim<'_>,
        now: Timestamp,
    ) -> Result<Estimate> {
        ensure!(!pods.is_empty(), "no pods returned by selector while calculating replica count");
        let (mut measured, mut unready, mut missing) = (Vec::new(), Vec::new(), Vec::new());
        for pod in pods.iter().filter(|pod| !pod.meta.is_terminating() && pod.phase != Phase::Failed) {
            match samples.get(pod.meta.key.name.as_str()) {
                _ if pod.phase == Phase::Pending => unready.push((pod, 0)),
                None => missing.push((pod, 0)),
                Some(Sample { since: Some(since), .. }) if self.is_warming_up(pod, *since, now) => {
                    unready.push((pod, 0))
                }
                Some(sample) => measured.push((pod, sample.value)),
            }
        }
        ensure!(!measured.is_empty(), "did not receive metrics for targeted pods (pods might be unready)");
        let loads = |pods: Vec<(&Arc<Pod>, i64)>| {
            pods.into_iter()
                .map(|(pod, used)| Ok((used.into(), aim.request_of(pod)?.into())))
                .collect::<Result<Vec<Load>>>()
        };
        let (mut loads, unready, missing) = (loads(measured)?, loads(unready)?, loads(missing)?);

        let (ratio, estimate) = aim.judge(&loads)?;
        let measured = loads.len();
        if ratio > 1.0 {
            loads.extend(missing.iter().chain(&unready));
        } else if ratio < 1.0 {
            loads.extend(missing.iter().map(|&(_, request)| (aim.full_use(request), request)));
        }
        let cautious = aim.judge(&loads)?.0;
        let replicas = whole(cautious * loads.len() as f64);
        let is_contrary = (cautious > 1.0) != (ratio > 1.0) || (cautious > 1.0) != (replicas > current);
        let stays = self.tolerates(cautious) || (loads.len() > measured && is_contrary);
        Ok(Estimate { replicas: if stays { current } else { replicas }, ..estimate })
    }

    /// Whether a pod's CPU use is that of starting up, which says nothing about the load.
    fn is_warming_up(&self, pod: &Pod, sampled_since: Timestamp, now: Timestamp) -> bool {
        let unready = pod.details().unready;
        let Some(started) = pod.started.filter(|_| pod.ready || unready.is_some()) else { return true };
        let is_within = |period: Duration, time: Timestamp| {
            time.duration_since(started) < SignedDuration::try_from(period).unwrap_or(SignedDuration::MAX)
        };
        let (is_unready, changed) = (
            unready.is_some_and(|unready| unready.is_certain),
            unready.map_or(pod.ready_since, |unready| unready.since),
        );
        match is_within(self.cpu_initialization_period, now) {
            true => is_unready || Some(sampled_since) < changed,
            false => {
                is_unready && changed.is_none_or(|changed| is_within(self.initial_readiness_delay, changed))
            }
        }
    }

    /// For one figure that the ready pods bring about together. One above its target never shrinks them.
    pub(super) fn size_by_total(
        &self,
        current: u32,
        pods: &[Arc<Pod>],
        total: i64,
        target: i64,
    ) -> Result<u32> {
        let ratio = ratio_of(total as f64, target as f64)?;
        if current == 0 || self.tolerates(ratio) {
            return Ok(if current == 0 { whole(ratio) } else { current });
        }
        ensure!(
            !pods.is_empty(),
            "unable to calculate ready pods: no pods returned by selector while calculating replica count"
        );
        let replicas = whole(ratio * pods.iter().filter(|pod| pod.is_serving()).count() as f64);
        Ok(if ratio > 1.0 { replicas.max(current) } else { replicas })
    }

    /// For one figure of which each of the `actual` pods should take so much.
    pub(super) fn size_by_share(&self, actual: u32, total: i64, target: i64) -> Result<Estimate> {
        let needed = ratio_of(total as f64, target as f64)?;
        let replicas = if self.tolerates(needed / f64::from(actual)) { actual } else { whole(needed) };
        Ok(Estimate {
            replicas,
            average: (total as f64 / f64::from(actual.max(1))).ceil() as i64,
            utilization: None,
        })
    }
}

impl Aim<'_> {
    fn request_of(&self, pod: &Pod) -> Result<i64> {
        match self {
            Self::Amount(_) => Ok(0),
            Self::Share(_, request_of) => request_of(pod),
        }
    }

    fn full_use(&self, request: i128) -> i128 {
        match *self {
            Self::Amount(amount) => amount.into(),
            Self::Share(percent, _) => request * i128::from(percent.max(100)) / 100,
        }
    }

    /// How many times the aim the pods use.
    fn judge(&self, loads: &[Load]) -> Result<(f64, Estimate)> {
        let (used, requested) = loads.iter().fold((0, 0), |sum, load| (sum.0 + load.0, sum.1 + load.1));
        let average = (used / loads.len().max(1) as i128).clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        let (ratio, utilization) = match *self {
            Self::Amount(amount) => (ratio_of(average as f64, amount as f64)?, None),
            Self::Share(percent, _) => {
                let utilization =
                    (used * 100).checked_div(requested).context("no metrics returned matched known pods")?;
                (
                    ratio_of(utilization as f64, percent.into())?,
                    Some(utilization.clamp(i32::MIN.into(), i32::MAX.into()) as i32),
                )
            }
        };
        Ok((ratio, Estimate { replicas: 0, average, utilization }))
    }
}

fn ratio_of(amount: f64, target: f64) -> Result<f64> {
    ensure!(target > 0.0, "the target must be positive");
    Ok(amount / target)
}

fn whole(pods: f64) -> u32 {
    (pods.ceil() as u32).min(i32::MAX as u32)
}

#[cfg(test)]
mod tests {
    use kcm_model::{Details, Unready};
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::testing::{NOW, ago, pod, shared};

    const SETTINGS: Settings = Settings {
        sync_period: Duration::ZERO,
        downscale_stabilization: Duration::ZERO,
        tolerance: 0.1,
        cpu_initialization_period: Duration::from_secs(300),
        initial_readiness_delay: Duration::from_secs(30),
    };

    /// Each word is a pod's state, then its use if it has a sample.
    fn size(words: &str, aim: Aim<'_>) -> Option<u32> {
        let pods = shared(
            words
                .split(' ')
                .enumerate()
                .map(|(n, word)| pod(&n.to_string(), word.chars().next().unwrap(), &[])),
        );
        let sample = |(n, word): (usize, &str)| {
            Some((n.to_string(), Sample { value: word[1..].parse().ok()?, since: None }))
        };
        let samples = words.split(' ').enumerate().filter_map(sample).collect();
        SETTINGS
            .size_by_pods(pods.len() as u32, &pods, &samples, aim, NOW)
            .ok()
            .map(|estimate| estimate.replicas)
    }

    #[test]
    fn pods_without_a_usable_sample_damp_a_change() {
        for (words, by_amount, by_share) in [
            ("A50 A55", Some(2), Some(2)),
            ("A100 A200", Some(6), Some(6)),
            ("A10 A10 A10 A10", Some(1), Some(1)),
            ("A10 A10 A10 A", Some(2), Some(3)),
            ("A40 A A", Some(3), Some(3)),
            ("A300 A P", Some(6), Some(6)),
            ("A100 P P P", Some(4), Some(4)),
            ("A100 T999 F999", Some(2), Some(2)),
            ("A9223372036854775807 A9223372036854775807", Some(0x7fff_ffff), Some(0x7fff_ffff)),
            ("A P50", None, None),
        ] {
            assert_eq!(
                (size(words, Aim::Amount(50)), size(words, Aim::Share(50, &|_| Ok(100)))),
                (by_amount, by_share),
                "{words}"
            );
        }
        assert_eq!(size("A1", Aim::Share(50, &|_| Ok(0))), None);
    }

    #[test]
    fn cpu_counts_once_a_pod_has_been_ready() {
        for (started, is_ready, changed, expected) in [
            (200, true, 100, false),
            (200, true, 20, true),
            (200, false, 100, true),
            (900, true, 20, false),
            (900, false, 890, true),
            (900, false, 100, false),
        ] {
            let unready = (!is_ready).then_some(Unready { is_certain: true, since: Some(ago(changed)) });
            let details = Some(Box::new(Details { unready, ..Details::default() }));
            let pod = Pod {
                started: Some(ago(started)),
                ready: is_ready,
                ready_since: is_ready.then(|| ago(changed)),
                details,
                ..Pod::default()
            };
            assert_eq!(
                SETTINGS.is_warming_up(&pod, ago(30), NOW),
                expected,
                "{started} {is_ready} {changed}"
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn losing_a_sample_never_shrinks_more_than_full_use_would(uses in vec(prop_oneof![0..200i64, any::<i64>()], 1..9)) {
            let words: Vec<_> = uses.iter().map(|used| format!("A{used}")).collect();
            let [lost, busy] = ["A", "A50"].map(|last| size(&format!("{} {last}", words.join(" ")), Aim::Amount(50)).unwrap());
            prop_assert!(lost >= busy.min(uses.len() as u32 + 1));
        }
    }
}
