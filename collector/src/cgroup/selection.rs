//! `--cgroup`, `--exclude-cgroup` and `--pod`: which cgroups count.

use std::collections::BTreeSet;
use std::fmt::Write;

use anyhow::{Context, Result, bail, ensure};

use super::{Cgroup, Hierarchy, Pattern, last_component, layout};

const SUGGESTIONS: usize = 5;
/// How much of an argument is shown, and compared with other names.
const SHOWN_BYTES: usize = 300;

/// Selects everything by default. An exclusion wins over an inclusion.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    included: Vec<Argument>,
    excluded: Vec<Argument>,
}

#[derive(Clone, Debug)]
struct Argument {
    /// The option and its value, for messages.
    label: String,
    pattern: Pattern,
}

impl Selection {
    /// `hierarchy` is this host's when collecting, and None when reading files.
    pub fn new(
        cgroups: &[String],
        excluded: &[String],
        pods: &[String],
        hierarchy: Option<&Hierarchy>,
    ) -> Result<Self> {
        let cgroup = |text: &str| Pattern::cgroup(text, hierarchy);
        let mut included = arguments("--cgroup", cgroups, cgroup)?;
        included.extend(arguments("--pod", pods, Pattern::pod)?);
        let excluded = arguments("--exclude-cgroup", excluded, cgroup)?;
        Ok(Self { included, excluded })
    }

    pub fn selects_all(&self) -> bool {
        self.included.is_empty() && self.excluded.is_empty()
    }

    /// Whether a cgroup has to be included in order to count.
    pub fn has_inclusions(&self) -> bool {
        !self.included.is_empty()
    }

    /// False if the names of pods are enough to decide.
    pub fn needs_paths(&self) -> bool {
        let mut arguments = self.included.iter().chain(&self.excluded);
        arguments.any(|it| !matches!(it.pattern, Pattern::Pod { .. }))
    }

    pub fn has_pods(&self) -> bool {
        (self.included.iter()).any(|it| matches!(it.pattern, Pattern::Pod { .. }))
    }

    /// Whether it may turn out to be a wanted pod, or get one as a child. A new pod has no name
    /// until the kubelet has written it down and we have read it.
    pub fn awaits_pod(&self, cgroup: &Cgroup) -> bool {
        cgroup.namespace.is_none() && self.has_pods() && layout::is_for_pods(&cgroup.path)
    }

    /// The paths below which all that is included lies, now and later, if there are such.
    pub fn subtrees(&self) -> Option<Vec<&str>> {
        let paths = self.included.iter().map(|it| match &it.pattern {
            Pattern::Subtree(path) => Some(path.as_str()),
            _ => None,
        });
        paths.collect()
    }

    pub fn includes(&self, cgroup: &Cgroup) -> bool {
        self.included.iter().any(|it| it.pattern.matches(cgroup))
    }

    pub fn excludes(&self, cgroup: &Cgroup) -> bool {
        self.excluded.iter().any(|it| it.pattern.matches(cgroup))
    }

    /// None stands for a cgroup whose name is unknown.
    pub fn selects(&self, cgroup: Option<&Cgroup>) -> bool {
        let included = !self.has_inclusions() || cgroup.is_some_and(|it| self.includes(it));
        included && !cgroup.is_some_and(|it| self.excludes(it))
    }

    /// Fails if an argument matches none of `cgroups`, or is the start of several container ids.
    pub fn check<'a>(&self, cgroups: impl Iterator<Item = &'a Cgroup>) -> Result<()> {
        let cgroups: Vec<_> = cgroups.collect();
        let mut arguments = self.included.iter().chain(&self.excluded);
        arguments.try_for_each(|it| check_matches(&it.label, &it.pattern, &cgroups))
    }
}

fn arguments(
    option: &str,
    values: &[String],
    parse: impl Fn(&str) -> Result<Pattern>,
) -> Result<Vec<Argument>> {
    let argument = |value: &String| {
        let label = format!("{option} {:?}", beginning(value));
        let pattern = parse(value).with_context(|| label.clone())?;
        Ok(Argument { label, pattern })
    };
    values.iter().map(argument).collect()
}

fn beginning(text: &str) -> &str {
    &text[..text.floor_char_boundary(SHOWN_BYTES)]
}

/// Fails, with the nearest names, unless `pattern` has a clear meaning among `cgroups`.
pub fn check_matches(label: &str, pattern: &Pattern, cgroups: &[&Cgroup]) -> Result<()> {
    let ids = cgroups.iter().flat_map(|it| pattern.container_id(&it.path));
    let ids: BTreeSet<_> = ids.collect();
    ensure!(
        ids.len() < 2,
        "{label} is the start of {} container ids; give more of it:{}",
        ids.len(),
        lines(ids.iter().copied())
    );
    if cgroups.iter().any(|cgroup| pattern.matches(cgroup)) {
        return Ok(());
    }
    let (kind, wanted) = wanted(pattern);
    let names = cgroups.iter().flat_map(|cgroup| name(pattern, cgroup));
    let names: BTreeSet<_> = names.collect();
    let wanted = beginning(&wanted).to_lowercase();
    let ranked = names
        .iter()
        .map(|it| (likeness(&wanted, &it.to_lowercase()), it));
    let mut ranked: Vec<_> = ranked.collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    if let Some(&(best, _)) = ranked.first() {
        let near = ranked.iter().take_while(|(score, _)| *score >= best * 0.7);
        let near = lines(near.map(|(_, name)| name.as_str()));
        let hint = match kind == "cgroup" && wanted.contains(['*', '?']) {
            true => " (it takes no glob, but --filter 'unit == GLOB' does)",
            false => "",
        };
        bail!("{label} matches no {kind}{hint}; the nearest are:{near}");
    }
    match pattern {
        Pattern::Pod { .. } | Pattern::Namespace(_) => {
            bail!("{label} matches no {kind}: none was found; their names come from /var/log/pods")
        }
        _ => bail!("{label} matches no {kind}: none was found"),
    }
}

fn wanted(pattern: &Pattern) -> (&'static str, String) {
    match pattern {
        Pattern::Exact(text) | Pattern::Subtree(text) | Pattern::Word(text) => {
            ("cgroup", text.clone())
        }
        Pattern::Unit(glob) => ("unit", glob.to_string()),
        Pattern::Namespace(glob) => ("namespace", glob.to_string()),
        Pattern::Container(glob) => ("container", glob.to_string()),
        Pattern::Pod { namespace, name } => match namespace {
            Some(namespace) => ("pod", format!("{namespace}/{name}")),
            None => ("pod", name.to_string()),
        },
    }
}

/// What to give, in a pattern of this kind, to match `cgroup`.
fn name(pattern: &Pattern, cgroup: &Cgroup) -> Option<String> {
    let name = match pattern {
        Pattern::Exact(_) | Pattern::Subtree(_) | Pattern::Word(_) => &cgroup.path,
        Pattern::Unit(_) => cgroup.unit.as_ref()?,
        Pattern::Namespace(_) => cgroup.namespace.as_ref()?,
        Pattern::Container(_) => cgroup.container.as_ref()?,
        Pattern::Pod { .. } => {
            let (namespace, pod) = cgroup.namespace.as_ref().zip(cgroup.pod.as_ref())?;
            return Some(format!("{namespace}/{pod}"));
        }
    };
    Some(name.to_string())
}

/// People get either the last component or the way to it wrong, seldom both.
fn likeness(wanted: &str, name: &str) -> f64 {
    let (wanted_leaf, leaf) = (last_component(wanted), last_component(name));
    let id_start = layout::container_id(name).and_then(|id| id.get(..wanted_leaf.len()));
    let leaves = [Some(leaf), leaf.split('.').next(), id_start].into_iter();
    let scores = leaves
        .flatten()
        .map(|leaf| strsim::sorensen_dice(wanted_leaf, leaf));
    2.0 * scores.fold(0.0, f64::max) + strsim::sorensen_dice(wanted, name)
}

/// Anyone who may create a cgroup chooses its name, so control characters are escaped.
fn lines<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let mut text = String::new();
    for name in names.take(SUGGESTIONS) {
        let shown = name.escape_debug().to_string().replace(r"\\", r"\");
        write!(text, "\n  {shown}").ok();
    }
    text
}

#[cfg(test)]
mod tests {
    use expect_test::expect;

    use super::super::Cgroups;
    use super::*;

    fn host() -> Vec<Cgroup> {
        let mut cgroups = Cgroups::default();
        let paths = [
            "/",
            "/batch",
            "/batch/night\x1b[2J",
            "/batch2",
            "/system.slice",
            "/system.slice/nginx.service",
            "/system.slice/nginx.service/workers",
            &format!("/docker/abc1{:060}", 0),
            &format!("/docker/abc2{:060}", 0),
        ];
        let mut host: Vec<_> = paths.iter().map(|path| cgroups.describe(path)).collect();
        host.push(Cgroup {
            path: "/kubepods/pod1".into(),
            namespace: Some("shop".into()),
            pod: Some("web-5d9".into()),
            ..Cgroup::default()
        });
        host
    }

    /// The indices in `host()` of what is selected.
    fn select(cgroups: &[&str], excluded: &[&str], pods: &[&str]) -> Result<Vec<usize>> {
        let owned = |list: &[&str]| list.iter().map(|it| it.to_string()).collect::<Vec<_>>();
        let selection = Selection::new(&owned(cgroups), &owned(excluded), &owned(pods), None)?;
        let host = host();
        selection.check(host.iter())?;
        let indices = (0..host.len()).filter(|&index| selection.selects(Some(&host[index])));
        Ok(indices.collect())
    }

    #[test]
    fn takes_what_people_have_at_hand() {
        for nginx in [
            "/system.slice/nginx.service",
            "system.slice//nginx.service/",
            "/sys/fs/cgroup/system.slice/nginx.service",
            "/sys/fs/cgroup/unified/system.slice/nginx.service",
            "0::/system.slice/nginx.service",
            "nginx.service",
            "nginx",
            "nginx.service/",
            " nginx.service\r\n",
            "\u{201c}/system.slice/nginx.service\u{201d}\u{a0}",
        ] {
            assert_eq!(select(&[nginx], &[], &[]).unwrap(), [5, 6], "{nginx}");
        }
        for container in ["abc2", "docker://abc20", &format!("abc2{:060}", 0)] {
            assert_eq!(select(&[container], &[], &[]).unwrap(), [8], "{container}");
        }
        assert_eq!(select(&["batch"], &[], &["shop/w*"]).unwrap(), [1, 2, 9]);
        assert_eq!(select(&[], &[], &["shop/"]).unwrap(), [9]);
        assert_eq!(select(&["/batch"], &[], &[]).unwrap(), [1, 2]);
    }

    #[test]
    fn an_exclusion_wins() {
        assert_eq!(select(&["system.slice"], &["nginx"], &[]).unwrap(), [4]);
        assert_eq!(select(&["/"], &["/docker", "batch"], &[]).unwrap().len(), 6);
    }

    #[test]
    fn explains_what_matches_nothing_or_too_much() {
        let errors = [
            select(&["ngnix.service"], &[], &[]),
            select(&["NGINX"], &[], &[]),
            select(&["nginx.*"], &[], &[]),
            select(&[" "], &[], &[]),
            select(&[], &["/night"], &[]),
            select(&["abc"], &[], &[]),
            select(&[], &[], &["shop/wbe-*"]),
        ];
        let messages = errors.map(|result| format!("{:#}\n", result.unwrap_err()));
        expect![[r#"
            --cgroup "ngnix.service" matches no cgroup; the nearest are:
              /system.slice/nginx.service
            --cgroup "NGINX" matches no cgroup; the nearest are:
              /system.slice/nginx.service
            --cgroup "nginx.*" matches no cgroup (it takes no glob, but --filter 'unit == GLOB' does); the nearest are:
              /system.slice/nginx.service
            --cgroup " ": the name is empty
            --exclude-cgroup "/night" matches no cgroup; the nearest are:
              /batch/night\u{1b}[2J
            --cgroup "abc" is the start of 2 container ids; give more of it:
              abc1000000000000000000000000000000000000000000000000000000000000
              abc2000000000000000000000000000000000000000000000000000000000000
            --pod "shop/wbe-*" matches no pod; the nearest are:
              shop/web-5d9
        "#]]
        .assert_eq(&messages.concat());
        let long = format!(
            "{:#}",
            select(&[&"a/".repeat(50_000)], &[], &[]).unwrap_err()
        );
        assert!(
            long.ends_with("at most 4096 bytes") && long.len() < 400,
            "{long}"
        );
    }
}
