//! The revision numbers of a deployment's sets, and which old sets go.

use kcm_informer::Meta;

const LONGEST_HISTORY: usize = 2000;

/// The revision that the new set has or should get, which is above those of all old sets.
pub fn revision_of_new(own: Option<i64>, old: impl Iterator<Item = i64>) -> i64 {
    old.max().unwrap_or_default().saturating_add(1).max(own.unwrap_or_default())
}

/// The old sets to delete: of the first that are beyond `limit`, those that are known to be empty. Each comes with
/// whether its spec and status both say 0, and with the generation that its status is about.
pub fn surplus_history<'a>(old: impl Iterator<Item = (&'a Meta, bool, i64)>, limit: u32) -> Vec<&'a Meta> {
    let mut history: Vec<_> = old.filter(|(meta, ..)| !meta.is_terminating()).collect();
    history.truncate(history.len().saturating_sub(limit as usize));
    history.retain(|&(meta, is_empty, observed)| is_empty && observed >= meta.generation);
    history.into_iter().map(|(meta, ..)| meta).collect()
}

/// Adds a revision to a set's history, and drops the oldest while that is too long.
pub fn extended_history(history: &str, revision: i64) -> String {
    let whole = format!("{history},{revision}");
    let mut kept = whole.trim_start_matches(',');
    while let Some((_, rest)) = kept.split_once(',').filter(|_| kept.len() > LONGEST_HISTORY) {
        kept = rest;
    }
    kept.to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_history_grows_at_its_end_and_is_cut_at_its_start() {
        assert_eq!([extended_history("", 1), extended_history("1", 3)], ["1", "1,3"]);
        let long = (1000..2000).fold(String::new(), |history, revision| extended_history(&history, revision));
        assert!(long.starts_with("1600,") && long.ends_with(",1999"), "{long}");
    }
}
