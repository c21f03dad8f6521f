//! Debian's Prometheus scrapes two collectors on the guest's loopback, and answers the queries of
//! the alert rules and the dashboard. Each collector has one CPU, which stands for a host.

use std::fs;
use std::sync::LazyLock;

use memlens_tests::guest::{Access, Guest, Kernel, Outputs, lines};
use memlens_tests::saved::{self, Load};
use memlens_tests::{paths, programs};
use serde_json::Value;

const CONFIGURATION: &str = "
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [alerts.yml]
scrape_configs:
  - job_name: memlens
    static_configs: [targets: ['127.0.0.1:9000', '127.0.0.1:9001', '127.0.0.1:9002']]
";

const P99: &str = "histogram_quantile(0.99, sum by (le, event, source, threshold) \
                   (memlens_access_latency_cycles_bucket))";

fn packaged(name: &str) -> String {
    fs::read_to_string(paths::workspace().join("packaging").join(name)).unwrap()
}

fn same(cgroup: &str, data_src: u64, count: usize) -> Vec<Load> {
    let load = Load {
        cgroup: cgroup.into(),
        data_src,
        period: 100,
        weight: 300,
    };
    vec![load; count]
}

/// Each CPU's workloads. The second CPU is slower, and samples less often.
fn workloads() -> Vec<(usize, Vec<Load>)> {
    let mut slow = saved::random_loads(2, 1500, 1);
    for load in &mut slow {
        (load.period, load.weight) = (load.period * 3, load.weight * 3 / 2);
    }
    vec![
        (0, saved::random_loads(1, 1500, 1)),
        (1, slow),
        (0, same("/remote", saved::REMOTE_RAM, 1500)),
        (1, same("/contended", saved::CONTENDED, 1500)),
        (1, same("/too-few", saved::REMOTE_RAM, 20)),
    ]
}

fn dashboard_queries() -> Vec<String> {
    let text = packaged("dashboard.json");
    let variables = [
        ("$__rate_interval", "10m"),
        ("$instance", ".*"),
        ("$event", "loads"),
        ("$source", "intel-pebs"),
        ("$threshold", "30"),
    ];
    let text = variables
        .iter()
        .fold(text, |text, (name, value)| text.replace(name, value));
    let dashboard: Value = serde_json::from_str(&text).unwrap();
    let list = |value: &Value| value.as_array().unwrap().clone();
    let panels = list(&dashboard["panels"])
        .into_iter()
        .flat_map(|it| list(&it["targets"]));
    let panels = panels.map(|target| target["expr"].as_str().unwrap().to_owned());
    let choices = list(&dashboard["templating"]["list"])
        .into_iter()
        .filter_map(|variable| {
            let arguments = variable["query"].as_str()?.strip_prefix("label_values(")?;
            let (selector, label) = arguments.trim_end_matches(')').rsplit_once(", ")?;
            Some(format!("count by ({label}) ({selector})"))
        });
    panels.chain(choices).collect()
}

/// A shell command that prints the answer to `query` as one line.
fn ask(query: &str) -> String {
    let encoded: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
    format!("api query?query={encoded}")
}

fn boot() -> Outputs {
    let mut guest = Guest::new(Kernel::Linux6_12)
        .program(programs::prometheus_path("prometheus"))
        .file("prometheus.yml", CONFIGURATION)
        .file("alerts.yml", packaged("alerts.yml"));
    // A rate needs a first scrape of each series, so one sample of each kind comes early.
    let (mut first, mut rest, mut samples) = (String::new(), String::new(), 0);
    for (index, (cpu, loads)) in workloads().iter().enumerate() {
        let access = |it: &Load| Access {
            data_src: it.data_src,
            weight: it.weight,
            period: it.period,
            ..Access::default()
        };
        for (script, loads, name) in [
            (&mut first, &loads[..10], "first"),
            (&mut rest, &loads[10..], "rest"),
        ] {
            guest = guest.file(&format!("{name}{index}"), lines(loads.iter().map(access)));
            let cgroup = &loads[0].cgroup;
            *script += &format!(
                "in_cgroup {cgroup} taskset {} workload fire {name}{index}\n",
                1 << cpu
            );
        }
        samples += loads.len();
    }
    let total = |count| {
        format!(
            "answers {}",
            ask(&format!("sum(memlens_samples_total) == {count}"))
        )
    };
    let dashboard = Vec::from_iter(dashboard_queries().iter().map(|it| ask(it))).join("\n");
    let script = format!(
        r#"api() {{ wget -qO- "http://127.0.0.1:9090/api/v1/$1" && echo; }}
        answers() {{ until "$@" 2>/dev/null | grep -q '"value"'; do sleep 0.3; done; }}
        pmu skylake
        for cpu in 0 1; do
            memlens -e loads -F 1000 -C $cpu -I 1s --listen 900$cpu &
            await wget -qO /dev/null http://127.0.0.1:900$cpu/healthz 2>/dev/null
        done
        memlens -e absent/event=1/ --listen 9002 &
        prometheus --config.file=prometheus.yml --web.listen-address=127.0.0.1:9090 \
            --storage.tsdb.path=data &
        {first}{first_total}
        {rest}{whole_total}
        {p99} >/out/p99
        answers {alerting}; {alerts} >/out/alerts
        {dashboard}"#,
        first_total = total(10 * workloads().len()),
        whole_total = total(samples),
        p99 = ask(P99),
        alerting = ask("count(count by (alertname) (ALERTS)) == 3"),
        alerts = ask("ALERTS"),
    );
    guest.step("queries", &script).boot()
}

static OUTPUTS: LazyLock<Outputs> = LazyLock::new(boot);

fn results(file: &str) -> Vec<Value> {
    OUTPUTS.step("queries").success();
    OUTPUTS.json_lines(file)[0]["data"]["result"]
        .as_array()
        .unwrap()
        .clone()
}

#[test]
#[ignore = "needs QEMU and Prometheus"]
fn promql_gives_the_p99_of_both_collectors_together() {
    let all = Vec::from_iter(workloads().into_iter().flat_map(|(_, loads)| loads));
    let exact = saved::percentile(&all, 0.99) as f64;
    let results = results("p99");
    let answer: f64 = results[0]["value"][1].as_str().unwrap().parse().unwrap();
    assert_eq!(results.len(), 1);
    assert!((answer / exact - 1.0).abs() < 0.05, "{answer} for {exact}");
    // The faster collector alone would not pass for both.
    assert!((saved::percentile(&workloads()[0].1, 0.99) as f64) < 0.9 * exact);
}

#[test]
#[ignore = "needs QEMU and Prometheus"]
fn each_alert_picks_its_culprit_and_spares_the_rest() {
    let describe = |alert: &Value| {
        let label = |name: &str| alert["metric"][name].as_str().unwrap_or("-").to_owned();
        ["alertname", "instance", "cgroup"].map(label).join(" ")
    };
    let mut alerts = Vec::from_iter(results("alerts").iter().map(describe));
    alerts.sort();
    let expected = [
        "MemlensContention 127.0.0.1:9001 /contended",
        "MemlensRemoteTraffic 127.0.0.1:9000 /remote",
        "MemlensSourceDown 127.0.0.1:9002 -",
    ];
    assert_eq!(alerts, expected);
}

#[test]
#[ignore = "needs QEMU and Prometheus"]
fn every_query_of_the_dashboard_has_an_answer() {
    let (queries, answers) = (dashboard_queries(), OUTPUTS.step("queries").json_lines());
    assert_eq!(queries.len(), answers.len());
    for (query, answer) in queries.iter().zip(answers) {
        let value = answer["data"]["result"][0]["value"][1].as_str();
        assert!(value.is_some_and(|it| it != "NaN"), "{query}: {answer}");
    }
}
