//! Upstream's flags that have nothing to act on here.

use clap::Arg;

use super::{BOOL, boolean, duration};
use Kind::{Bool, Duration, Integer, Text};

#[derive(Clone, Copy)]
enum Kind {
    Bool,
    Integer,
    Duration,
    Text,
}

/// A name, its kind of value, and upstream's default.
type Flag = (&'static str, Kind, &'static str);

/// Accepted with any value, and why that is harmless.
const NO_EFFECT: &[(&str, &[Flag])] = &[
    ("There is no Go profiler", &[("contention-profiling", Bool, "false"), ("profiling", Bool, "true")]),
    (
        "Logs are unbuffered, on standard error, at one level",
        &[
            ("log-flush-frequency", Duration, "5s"),
            ("log-json-info-buffer-size", Text, ""),
            ("log-json-split-stream", Bool, "false"),
            ("log-text-info-buffer-size", Text, ""),
            ("log-text-split-stream", Bool, "false"),
            ("vmodule", Text, ""),
        ],
    ),
    (
        "A front proxy's headers are ignored",
        &[
            ("requestheader-allowed-names", Text, ""),
            ("requestheader-client-ca-file", Text, ""),
            ("requestheader-extra-headers-prefix", Text, "x-remote-extra-"),
            ("requestheader-group-headers", Text, "x-remote-group"),
            ("requestheader-uid-headers", Text, ""),
            ("requestheader-username-headers", Text, "x-remote-user"),
        ],
    ),
    (
        "This is always on",
        &[
            ("permit-address-sharing", Bool, "false"),
            ("authentication-tolerate-lookup-failure", Bool, "false"),
        ],
    ),
    (
        "kcm chooses this itself",
        &[
            ("controller-start-interval", Duration, ""),
            ("kube-api-content-type", Text, "application/vnd.kubernetes.protobuf"),
            ("show-hidden-metrics-for-version", Text, ""),
        ],
    ),
    (
        "Cloud controllers do nothing, as upstream's",
        &[
            ("cloud-config", Text, ""),
            ("cloud-provider", Text, ""),
            ("cluster-name", Text, "kubernetes"),
            ("configure-cloud-routes", Bool, "true"),
            ("external-cloud-volume-plugin", Text, ""),
            ("route-reconciliation-period", Duration, "10s"),
            ("concurrent-service-syncs", Integer, "1"),
        ],
    ),
    (
        "Attachments are followed by a watch",
        &[
            ("attach-detach-reconcile-sync-period", Duration, "1m0s"),
            ("disable-attach-detach-reconcile-sync", Bool, "false"),
        ],
    ),
    (
        "kcm has no FlexVolume, recycler or hostPath provisioner",
        &[
            ("enable-hostpath-provisioner", Bool, "false"),
            ("flex-volume-plugin-dir", Text, "/usr/libexec/kubernetes/kubelet-plugins/volume/exec/"),
            ("pv-recycler-increment-timeout-nfs", Integer, "30"),
            ("pv-recycler-minimum-timeout-hostpath", Integer, "60"),
            ("pv-recycler-minimum-timeout-nfs", Integer, "300"),
            ("pv-recycler-pod-template-filepath-hostpath", Text, ""),
            ("pv-recycler-pod-template-filepath-nfs", Text, ""),
            ("pv-recycler-timeout-increment-hostpath", Integer, "30"),
        ],
    ),
];

/// Accepted only at the default, and why.
const REFUSED: &[(Flag, &str)] = &[
    (
        ("enable-leader-migration", Bool, "false"),
        "kcm does not take a second Lease for migrating controllers",
    ),
    (("leader-migration-config", Text, ""), "kcm does not take a second Lease for migrating controllers"),
    (("emulated-version", Text, ""), "kcm always behaves as 1.34"),
    (("tls-sni-cert-key", Text, ""), "kcm serves one certificate"),
    (("allow-metric-labels", Text, ""), "kcm does not filter label values"),
    (("allow-metric-labels-manifest", Text, ""), "kcm does not filter label values"),
];

const SAME_AS_DEFAULT: [(&str, &str); 2] = [("emulated-version", "1.34"), ("emulated-version", "kube=1.34")];

pub(super) fn flags() -> impl Iterator<Item = Arg> {
    let no_effect = NO_EFFECT.iter().flat_map(|&(reason, flags)| {
        flags.iter().map(move |&flag| {
            let check = move |text: &str| flag.1.normalize(text);
            define(flag).value_parser(check).help(reason).help_heading("Accepted, with no effect")
        })
    });
    let refused = REFUSED.iter().map(|&(flag @ (_, kind, default), reason)| {
        let check = move |text: &str| {
            kind.normalize(text).and_then(|value| {
                if value == default || SAME_AS_DEFAULT.contains(&(flag.0, &value)) {
                    Ok(value)
                } else {
                    Err(reason)
                }
            })
        };
        define(flag).value_parser(check).help(reason).help_heading("Refused, unless left at the default")
    });
    no_effect.chain(refused)
}

fn define((name, kind, default): Flag) -> Arg {
    let value_name = match kind {
        Bool => BOOL,
        Integer => "N",
        Duration => "DURATION",
        Text => "TEXT",
    };
    Arg::new(name).long(name).value_name(value_name).default_value((!default.is_empty()).then_some(default))
}

impl Kind {
    /// Checks a value, so that a command line which upstream would refuse does not come to rely on us.
    fn normalize(self, text: &str) -> Result<String, &'static str> {
        match self {
            Bool => return boolean(text).map(|value| value.to_string()),
            Integer => text.parse::<i32>().map(drop).map_err(|_| "not a whole number")?,
            Duration => duration(text).map(drop)?,
            Text => {}
        }
        Ok(text.to_owned())
    }
}
