//! Our flags against the real binary's help.

use std::collections::BTreeMap;

use kcm_e2e::Program;

fn printed(program: Program, arguments: &[&str]) -> String {
    let output = program.command().args(arguments).output().expect("cannot run the program");
    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
}

/// Each flag with its default. `opening` and `closing` enclose a default at the end of a flag's text.
fn defaults(help: &str, opening: &str, closing: char) -> BTreeMap<String, String> {
    let mut texts = Vec::<(String, String)>::new();
    for line in help.lines().filter(|line| line.starts_with(' ')) {
        let starts_flag =
            line.get(6..8) == Some("--") && (line[..6].trim().is_empty() || line.starts_with("  -"));
        if starts_flag {
            let name = line[8..].split([' ', '[']).next().unwrap_or_default();
            texts.push((name.to_owned(), String::new()));
        }
        if let Some((_, text)) = texts.last_mut() {
            line.split_whitespace().for_each(|word| *text += &format!(" {word}"));
        }
    }
    let default = |text: &str| {
        let value =
            text.rsplit_once(opening).and_then(|(_, rest)| rest.split(closing).next()).unwrap_or_default();
        // Go does not print zero values.
        Some(value.trim_matches(['"', '[', ']']))
            .filter(|value| !["false", "0"].contains(value))
            .unwrap_or_default()
            .to_owned()
    };
    texts.into_iter().map(|(name, text)| (name, default(&text))).collect()
}

#[test]
fn flags_and_defaults_are_upstreams() {
    let mut theirs = defaults(&printed(Program::Upstream, &["--help"]), "(default ", ')');
    assert!(theirs.len() > 130);
    // Without these we adapt to the server.
    theirs.extend(["kube-api-qps", "kube-api-burst"].map(|flag| (flag.to_owned(), String::new())));
    let help = printed(Program::Kcm, &["--help"]);
    let (before, rest) = help.split_once("\nAdd-ons:").unwrap();
    let ours =
        defaults(&[before, rest.split_once("\nLeader election:").unwrap().1].join("\n"), "[default: ", ']');
    let differing: Vec<_> =
        theirs.keys().chain(ours.keys()).filter(|flag| ours.get(*flag) != theirs.get(*flag)).collect();
    assert!(
        differing.is_empty(),
        "{:?}",
        differing.iter().map(|flag| (flag, ours.get(*flag), theirs.get(*flag))).collect::<Vec<_>>()
    );
}

#[test]
fn upstreams_controllers_and_gates_are_known() {
    let help = printed(Program::Upstream, &["--help"]);
    let controllers =
        help.lines().find_map(|line| line.split_once("All controllers: ")).unwrap().1.replace(' ', "");
    let gate = |line: &str| {
        let (name, rest) = line.trim().strip_prefix("kube:")?.split_once("=true|false")?;
        Some(format!("{name}={}", rest.contains("default=true")))
    };
    let gates: Vec<_> = help.lines().filter_map(gate).collect();
    assert!(gates.len() > 100);
    let controllers = format!("-{}", controllers.replace(',', ",-"));
    let line = [
        &format!("--controllers={controllers}"),
        "--feature-gates",
        &gates.join(","),
        "--kubeconfig=/absent",
    ];
    let complaint = printed(Program::Kcm, &line);
    assert!(complaint.starts_with(r#"kcm: kubeconfig "/absent""#), "{complaint}");
}

#[test]
fn completions_name_the_flags() {
    assert!(printed(Program::Kcm, &["completions", "bash"]).contains("--leader-elect-lease-duration"));
}
