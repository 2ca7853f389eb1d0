//! The chart's alerts in a real Prometheus, against real pods to which faults happen.
//!
//! The sites of a test run at once, since most of the time goes in waiting for windows to fill.

mod drills;
mod prometheus;
mod queries;
mod rules;
mod site;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use futures_util::future::join_all;

use self::{
    drills::{Drill, Event},
    prometheus::Prometheus,
    site::Site,
};

/// Filling a pod's memory takes thousands of connections, so this has only its unit test.
const UNDRILLED: &str = "PaddockNearMemoryLimit";

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn late_jobs_and_lost_savings_raise_alerts_and_a_sound_fleet_raises_none() {
    let files = tempfile::tempdir().unwrap();
    run_all(&drills::of_jobs(files.path()), async |prometheus| {
        queries::assert_the_dashboard_has_data(prometheus).await;
        queries::assert_pods_are_combined(prometheus).await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn each_fault_of_a_server_raises_its_alerts_and_no_other() {
    run_all(&drills::of_servers(), async |_| {}).await;
}

#[test]
fn each_alert_has_a_drill() {
    let files = tempfile::tempdir().unwrap();
    let drills = drills::of_jobs(files.path())
        .into_iter()
        .chain(drills::of_servers());
    let raised = drills.flat_map(|drill| drill.raises);
    let mut raised: BTreeSet<_> = raised.map(|name| format!("Paddock{name}")).collect();
    raised.insert(UNDRILLED.into());
    let shipped = rules::shipped().into_iter().map(|(name, _)| name);
    assert_eq!(raised, shipped.collect());
}

/// `inspect` gets Prometheus after the drills, while their sites still run.
async fn run_all(drills: &[Drill], inspect: impl AsyncFnOnce(&Prometheus)) {
    let mut namespaces = BTreeMap::<_, Vec<_>>::new();
    for drill in drills {
        namespaces
            .entry(replicas(drill))
            .or_default()
            .push(drill.name);
    }
    let render = |(replicas, names): (usize, Vec<_>)| rules::render(replicas, &names);
    let rules: Vec<_> = namespaces.into_iter().map(render).collect();

    let start = |drill: &Drill| Site::start(drill.name, drill.plan.clone());
    let mut sites = join_all(drills.iter().map(start)).await;
    let prometheus = Prometheus::start(sites.iter().map(|it| (it.name, it.targets()))).await;
    let pods: usize = sites.iter().map(|site| site.pods.len()).sum();
    prometheus.until(&format!("sum(up) == {pods}")).await;
    prometheus.load_rules(&rules).await;

    let runs = drills.iter().zip(&mut sites);
    join_all(runs.map(|(drill, site)| run(drill, site, &prometheus))).await;
    inspect(&prometheus).await;

    assert_every_rule_ran(&prometheus).await;
    let mut strays = Vec::new();
    for drill in drills {
        let mut fired = ever_fired(&prometheus, drill.name).await;
        fired.retain(|name| ![drill.raises, drill.may_raise].concat().contains(&&**name));
        strays.extend(fired.into_iter().map(|name| (drill.name, name)));
    }
    assert_eq!(strays, []);
}

/// An autoscaler has added to the five, so that their number does not give the loss away.
fn replicas(drill: &Drill) -> usize {
    drill.plan.pods.min(3)
}

async fn run(drill: &Drill, site: &mut Site, prometheus: &Prometheus) {
    let began = Instant::now();
    drill.event.happen(site, prometheus).await;
    for name in drill.raises {
        let alert = format!(
            "ALERTS{{namespace={:?}, alertname='Paddock{name}'",
            site.name
        );
        let firing = format!("{alert}, alertstate='firing'}}");
        let alerts = prometheus.until(&firing).await;
        assert_eq!(alerts.len(), 1, "one fault is one alert: {alerts:?}");

        if let (Event::RailsFails, Some(puma)) = (drill.event, &site.puma) {
            queries::assert_the_dashboard_shows_rails_failing(prometheus).await;
            puma.recover();
            prometheus.until(&format!("absent({alert}}})")).await;
        }
    }
    println!("{} took {:?}", drill.name, began.elapsed());
}

/// A rule that cannot be evaluated is quiet too.
async fn assert_every_rule_ran(prometheus: &Prometheus) {
    let loaded = prometheus.get("rules").await;
    let groups = loaded["groups"].as_array().unwrap();
    for rule in groups.iter().flat_map(|it| it["rules"].as_array().unwrap()) {
        assert_eq!(rule["health"], "ok", "{rule}");
    }
}

async fn ever_fired(prometheus: &Prometheus, site: &str) -> Vec<String> {
    let query = format!("max_over_time(ALERTS{{namespace={site:?}, alertstate='firing'}}[1h])");
    let alerts = prometheus.query(&query).await;
    let names = alerts.iter().map(|alert| &alert.labels["alertname"]);
    names.map(|name| name.replacen("Paddock", "", 1)).collect()
}
