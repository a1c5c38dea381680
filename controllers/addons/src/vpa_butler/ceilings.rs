//! Sharing a node out among a pod's containers.

use kcm_model::{Quantity, ResourceList};

use super::vpa::{ANY_CONTAINER, Amounts};

/// The most that each container may get, by the name of its policy. `None` if that would be nothing for one of them.
///
/// Shares are cut to whole percents first, as the original does, so that taking over changes no ceiling.
pub(super) fn share_out<'a>(
    room: &ResourceList,
    percent: usize,
    containers: usize,
    main: Option<&'a str>,
) -> Option<Vec<(&'a str, Amounts)>> {
    let shares = match main.filter(|_| containers > 1) {
        Some(main) => vec![(main, percent * 3 / 4), (ANY_CONTAINER, percent / (4 * (containers - 1)))],
        None => vec![(ANY_CONTAINER, percent.checked_div(containers)?)],
    };
    let ceiling = |(name, share)| {
        let amounts = [("cpu", Quantity::from_millis(1)), ("memory", Quantity::from(1))]
            .map(|(resource, step)| (resource.to_owned(), room.get(resource).percent(share, step)));
        amounts.iter().all(|(_, amount)| !amount.is_zero()).then(|| (name, amounts.into()))
    };
    shares.into_iter().map(ceiling).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_are_whole_percents_in_the_notation_of_the_node() {
        for (cpu, memory, percent, containers, main, expected) in [
            ("1", "2000", 90, 1, None, "* 900m 1800"),
            ("4", "500", 90, 1, Some("app"), "* 3600m 450"),
            ("1", "2000", 90, 2, None, "* 450m 900"),
            ("1", "2000", 90, 2, Some("next"), "next 670m 1340, * 220m 440"),
            ("8", "32Gi", 72, 1, None, "* 5760m 24739011624"),
            ("8", "32Gi", 72, 5, None, "* 1120m 4810363371"),
            ("8", "100Gi", 72, 3, Some("app"), "app 4320m 54Gi, * 720m 9Gi"),
            ("8", "100Gi", 72, 3, None, "* 1920m 24Gi"),
            ("8", "100Gi", 72, 20, Some("app"), ""),
            ("1m", "100Gi", 72, 1, None, ""),
            ("8", "100Gi", 72, 0, None, ""),
        ] {
            let room = [("cpu", cpu), ("memory", memory)].map(|(name, text)| (name, text.parse().unwrap()));
            let ceilings =
                share_out(&room.into_iter().collect(), percent, containers, main).unwrap_or_default();
            let show = |(name, most): &(&str, Amounts)| format!("{name} {} {}", most["cpu"], most["memory"]);
            assert_eq!(Vec::from_iter(ceilings.iter().map(show)).join(", "), expected);
        }
    }
}
