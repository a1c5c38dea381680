//! The flags of the add-ons, under the names that their originals use.

use clap::{Args, value_parser};
use kcm_addons::vpa_butler::{self, CONTROLLED_VALUES, UPDATE_MODES};
use kcm_model::Quantity;

#[derive(Debug, Args)]
pub struct AddonFlags {
    /// For the VPAs of vpa-butler: Off, Initial, Recreate or Auto
    #[arg(long, value_name = "MODE", default_value = "Off", value_parser = update_mode)]
    default_vpa_update_mode: String,

    /// What the VPAs of vpa-butler control
    #[arg(long, value_name = "VALUES", default_value = "RequestsOnly", value_parser = CONTROLLED_VALUES)]
    default_vpa_supported_values: String,

    /// The least CPU that the VPAs of vpa-butler recommend
    #[arg(long, value_name = "QUANTITY", default_value = "50m")]
    default_min_allowed_cpu: Quantity,

    /// The least memory that the VPAs of vpa-butler recommend
    #[arg(long, value_name = "QUANTITY", default_value = "48Mi")]
    default_min_allowed_memory: Quantity,

    /// How much of a node the VPAs of vpa-butler may give to one pod
    #[arg(long, value_name = "PERCENT", default_value_t = 72, value_parser = value_parser!(u8).range(1..=100))]
    capacity_percent: u8,
}

/// Charts quote the value, since YAML takes a bare Off for false.
fn update_mode(text: &str) -> Result<String, String> {
    let mode = text.trim_matches('"');
    UPDATE_MODES
        .contains(&mode)
        .then(|| mode.to_owned())
        .ok_or_else(|| format!("not one of {}", UPDATE_MODES.join(", ")))
}

impl AddonFlags {
    pub fn vpa_butler(&self) -> vpa_butler::Settings {
        vpa_butler::Settings {
            update_mode: self.default_vpa_update_mode.clone(),
            controlled_values: self.default_vpa_supported_values.clone(),
            min_cpu: self.default_min_allowed_cpu,
            min_memory: self.default_min_allowed_memory,
            capacity_percent: self.capacity_percent,
        }
    }
}
