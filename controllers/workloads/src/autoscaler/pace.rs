//! How much of a proposed change happens now: stabilization windows, rates and bounds.

use std::time::{Duration, Instant};

use kcm_model::autoscaler::{Policy, ScalingRules, Spec};

/// The reason and message of a condition.
pub(super) type Why = (&'static str, &'static str);

const STEADY: Why = ("ReadyForNewScale", "recommended size matches current size");
const HELD_DOWN: Why = (
    "ScaleUpStabilized",
    "recent recommendations were lower than current one, applying the lowest recent recommendation",
);
const HELD_UP: Why = (
    "ScaleDownStabilized",
    "recent recommendations were higher than current one, applying the highest recent recommendation",
);
pub(super) const WITHIN_RANGE: Why =
    ("DesiredWithinRange", "the desired count is within the acceptable range");
const TOO_MANY: Why = ("TooManyReplicas", "the desired replica count is more than the maximum replica count");
const TOO_FEW: Why = ("TooFewReplicas", "the desired replica count is less than the minimum replica count");
const GROWS_TOO_FAST: Why =
    ("ScaleUpLimit", "the desired replica count is increasing faster than the maximum scale rate");
const SHRINKS_TOO_FAST: Why =
    ("ScaleDownLimit", "the desired replica count is decreasing faster than the maximum scale rate");

/// The longest period that the server accepts in a policy.
const LONGEST_PERIOD: Duration = Duration::from_secs(1800);

/// One autoscaler's recent past. As upstream's, a restart forgets it.
#[derive(Default)]
pub(super) struct History {
    proposals: Vec<(Instant, u32)>,
    /// By how many pods the size changed.
    changes: Vec<(Instant, i64)>,
}

impl History {
    /// The size that a new manager finds counts as a proposal, so nothing shrinks before a whole window has been seen.
    pub fn begin(&mut self, current: u32, now: Instant) {
        if self.proposals.is_empty() {
            self.proposals.push((now, current));
        }
    }

    pub fn resized(&mut self, from: u32, to: u32, now: Instant) {
        self.changes.retain(|&(at, _)| now - at < LONGEST_PERIOD);
        self.changes.push((now, i64::from(to) - i64::from(from)));
    }

    /// The size to take, whether earlier proposals held it back, and whether a limit did.
    pub fn moderate(
        &mut self,
        spec: &Spec,
        default_window: Duration,
        current: u32,
        proposed: u32,
        now: Instant,
    ) -> (u32, Why, Why) {
        let window = |rules: &ScalingRules| {
            rules.stabilization_window_seconds.map(|seconds| Duration::from_secs(seconds.into()))
        };
        let up_window =
            spec.behavior.as_ref().and_then(|behavior| window(&behavior.scale_up)).unwrap_or_default();
        let down_window = spec
            .behavior
            .as_ref()
            .and_then(|behavior| window(&behavior.scale_down))
            .unwrap_or(default_window);
        self.proposals.retain(|&(at, _)| now - at < up_window.max(down_window));
        let within =
            |window| self.proposals.iter().filter(move |&&(at, _)| now - at < window).map(|&(_, size)| size);
        let (lowest, highest) =
            (within(up_window).fold(proposed, u32::min), within(down_window).fold(proposed, u32::max));
        self.proposals.push((now, proposed));

        let (steadied, floor, ceiling) = match &spec.behavior {
            None => (highest, 0, current.saturating_mul(2).max(4)),
            Some(behavior) => {
                let floor = self.reach(&behavior.scale_down, -1, current, now);
                (
                    current.clamp(lowest, highest),
                    floor.min(current),
                    self.reach(&behavior.scale_up, 1, current, now).max(current),
                )
            }
        };
        let (least, most) = (spec.min_replicas.unwrap_or(1), spec.max_replicas);
        let (size, limit) = if steadied > most.min(ceiling) {
            if most > ceiling { (ceiling, GROWS_TOO_FAST) } else { (most, TOO_MANY) }
        } else if steadied < least.max(floor) {
            if least < floor { (floor, SHRINKS_TOO_FAST) } else { (least, TOO_FEW) }
        } else {
            (steadied, WITHIN_RANGE)
        };
        let steadiness = [(steadied < proposed, HELD_DOWN), (steadied > proposed, HELD_UP)]
            .into_iter()
            .find(|(holds, _)| *holds);
        (size, steadiness.map_or(STEADY, |(_, why)| why), limit)
    }

    /// The farthest size that the rules allow in a `direction` of 1 or -1.
    fn reach(&self, rules: &ScalingRules, direction: i64, current: u32, now: Instant) -> u32 {
        let distance = |Policy { r#type, value, period_seconds }: &Policy| {
            let recent = self
                .changes
                .iter()
                .filter(|&&(at, _)| now - at < Duration::from_secs((*period_seconds).into()));
            let start = i64::from(current) - recent.map(|&(_, change)| change).sum::<i64>();
            let step = match r#type.as_str() {
                "Percent" => start.max(0).saturating_mul((*value).into()).saturating_add(99) / 100,
                _ => (*value).into(),
            };
            (start - i64::from(current)) * direction + step
        };
        let distances = rules.policies.iter().map(distance);
        let chosen = match rules.select_policy.as_str() {
            "Disabled" => None,
            "Min" => distances.min(),
            _ => distances.max(),
        };
        (i64::from(current) + chosen.unwrap_or_default() * direction).clamp(0, i32::MAX.into()) as u32
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Starts at size 10 and takes a proposal every ten seconds.
    fn run(behavior: Value, proposals: &[u32]) -> Vec<String> {
        let spec = json!({"scaleTargetRef": {}, "minReplicas": 2, "maxReplicas": 50, "behavior": behavior});
        let (spec, mut history, mut now, mut current) =
            (serde_json::from_value(spec).unwrap(), History::default(), Instant::now(), 10);
        let step = |&proposed| {
            history.begin(current, now);
            let (size, steadiness, limit) =
                history.moderate(&spec, Duration::from_secs(25), current, proposed, now);
            history.resized(std::mem::replace(&mut current, size), size, now);
            now += Duration::from_secs(10);
            let reasons = [steadiness, limit].into_iter().filter(|why| ![STEADY, WITHIN_RANGE].contains(why));
            reasons.fold(size.to_string(), |text, why| format!("{text} {}", why.0))
        };
        proposals.iter().map(step).collect()
    }

    #[test]
    fn without_a_behavior_growth_doubles_and_shrinking_waits() {
        assert_eq!(
            run(Value::Null, &[u32::MAX; 3]),
            ["20 ScaleUpLimit", "40 ScaleUpLimit", "50 TooManyReplicas"]
        );
        let held = "10 ScaleDownStabilized";
        assert_eq!(
            run(Value::Null, &[1, 5, 1, 1, 1]),
            [held, held, held, "5 ScaleDownStabilized", "2 TooFewReplicas"]
        );
    }

    #[test]
    fn policies_count_from_the_size_at_the_start_of_their_period() {
        let policies = json!([{"type": "Pods", "value": 3, "periodSeconds": 15}, {"type": "Percent", "value": 45, "periodSeconds": 15}]);
        let both = |choice| {
            let rules =
                json!({"stabilizationWindowSeconds": 0, "selectPolicy": choice, "policies": policies});
            json!({"scaleUp": rules, "scaleDown": rules})
        };
        assert_eq!(
            run(both("Max"), &[40, 40, 40]),
            ["15 ScaleUpLimit", "15 ScaleUpLimit", "22 ScaleUpLimit"]
        );
        assert_eq!(run(both("Min"), &[12, 40, 1]), ["12", "13 ScaleUpLimit", "9 ScaleDownLimit"]);
        assert_eq!(
            run(both("Max"), &[1, 1, 1]),
            ["5 ScaleDownLimit", "5 ScaleDownLimit", "2 TooFewReplicas"]
        );
        assert_eq!(run(both("Disabled"), &[1, 40]), ["10 ScaleDownLimit", "10 ScaleUpLimit"]);
        let patient = json!({"scaleUp": {"stabilizationWindowSeconds": 15, "policies": policies}});
        assert_eq!(run(patient, &[12, 14, 13]), ["10 ScaleUpStabilized", "10 ScaleUpStabilized", "13"]);
    }
}
