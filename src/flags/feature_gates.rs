//! `--feature-gates`. We behave as upstream does with its defaults.

use super::boolean;

/// A line for each gate of Kubernetes 1.34: its name and its default, or `any` if no controller reads it.
const GATES: &str = include_str!("feature_gates.txt");

pub(super) fn check(setting: &str) -> Result<String, &'static str> {
    if !setting.is_empty() {
        let (name, value) = setting.split_once('=').ok_or("not of the form Name=true|false")?;
        let name = name.trim().trim_start_matches("kube:");
        let allowed = GATES.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        let (allowed, value) =
            (allowed.ok_or("not a feature gate of Kubernetes 1.34")?, boolean(value.trim())?);
        if allowed != "any" && allowed != value.to_string() {
            return Err("this gate cannot be changed from its default");
        }
    }
    Ok(setting.to_owned())
}
