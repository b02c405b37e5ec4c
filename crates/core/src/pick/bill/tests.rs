use crate::engine::tests::fixtures::{NO_CAPACITY, Scene, on_demand, request, spot};
use crate::model::{PendingPod, ResourceList, ScaleUpRequest, Template};
use crate::pick::Ranked;

fn amounts(cpus: f64, gpus: i64, pods: i64) -> ResourceList {
    let other = [("nvidia.com/gpu".into(), gpus)].into();
    ResourceList { pods, other, ..ResourceList::new(cpus, cpus) }
}

/// Each pod requests the vCPUs and GPUs at its place, and each option's node has those at its own.
fn sized(
    mut request: ScaleUpRequest,
    pods: impl IntoIterator<Item = (f64, i64)>,
    nodes: &[(f64, i64)],
) -> ScaleUpRequest {
    for (pod, (cpus, gpus)) in request.pods.iter_mut().zip(pods) {
        *pod = PendingPod::requesting(pod.key, &amounts(cpus, gpus, 1));
    }
    for (option, (cpus, gpus)) in request.candidates.iter_mut().zip(nodes) {
        option.template = Template::new([].into(), &amounts(*cpus, *gpus, 110));
    }
    request
}

fn bills(ranking: &[Ranked]) -> String {
    let bills = ranking.iter().map(|option| format!("{} {:.2}", option.group, option.bill));
    bills.collect::<Vec<_>>().join(", ")
}

fn gpu_and_plain() -> Scene {
    Scene::new([spot("gpu", "g4dn.xlarge", "a", 0.21), spot("plain", "m5.xlarge", "a", 0.07)])
}

#[test]
fn plain_pods_get_plain_nodes_unless_they_fit_beside_the_gpu_pods() {
    let pods = |cpus| [[(cpus, 1)].repeat(6), [(cpus, 0)].repeat(4)].concat();
    let nodes = [(4.0, 1), (4.0, 0)];
    let apart = sized(request(&[("gpu", 10, 0..10), ("plain", 4, 6..10)]), pods(3.0), &nodes);
    assert_eq!(bills(&gpu_and_plain().ranking(&apart)), "plain 1.54, gpu 2.10");

    let beside = sized(request(&[("gpu", 6, 0..10), ("plain", 1, 6..10)]), pods(1.0), &nodes);
    assert_eq!(bills(&gpu_and_plain().ranking(&beside)), "gpu 1.26, plain 1.33");
    assert_eq!(gpu_and_plain().answer(beside), ["gpu"]);
}

#[test]
fn a_cheap_node_that_spares_no_other_is_not_bought() {
    let mut scene =
        Scene::new([spot("few", "m5.large", "a", 0.02), spot("all", "m5.4xlarge", "a", 0.2)]);
    let options = request(&[("few", 1, 0..1), ("all", 1, 0..8)]);
    assert_eq!(bills(&scene.ranking(&options)), "all 0.20, few 0.22");
    assert_eq!(scene.answer(options), ["all"]);
}

#[test]
fn the_other_pods_are_billed_at_what_can_launch() {
    let mut scene = Scene::new([
        spot("small", "m5.large", "a", 0.03),
        spot("dry", "c5.large", "a", 0.01),
        on_demand("od", 0.1),
    ]);
    let options = request(&[("small", 2, 0..2), ("dry", 4, 0..4), ("od", 4, 0..4)]);
    let ranking = scene.fail("dry", NO_CAPACITY).ranking(&options);
    assert_eq!(bills(&ranking), "small 0.26, od 0.40, dry 0.04");
}

#[test]
fn another_teams_large_bill_makes_no_tie_of_spot_and_on_demand() {
    let mut scene = Scene::new([
        spot("gpu", "p5.48xlarge", "a", 40.0),
        spot("spot", "m5.large", "a", 0.03),
        on_demand("od", 0.1),
    ]);
    let reply = scene.answer(request(&[("gpu", 8, 0..8), ("spot", 1, 8..9), ("od", 1, 8..9)]));
    assert_eq!(reply, ["gpu", "spot"]);
}

#[test]
fn unlike_pods_on_small_nodes_leave_leftovers_and_like_pods_leave_none() {
    let scene = || {
        Scene::new([spot("small", "m5.large", "a", 0.04), spot("large", "m5.4xlarge", "a", 0.35)])
    };
    let (options, nodes) =
        (request(&[("small", 7, 0..16), ("large", 1, 0..16)]), [(2.0, 0), (16.0, 0)]);
    let unlike =
        sized(options.clone(), [[(2.0, 0)].repeat(4), [(0.5, 0)].repeat(12)].concat(), &nodes);
    assert_eq!(bills(&scene().ranking(&unlike)), "large 0.35, small 0.38");
    let like = sized(options, [(0.6, 0)].repeat(16), &nodes);
    assert_eq!(bills(&scene().ranking(&like)), "small 0.28, large 0.35");
}

#[test]
fn a_group_that_launches_its_cheapest_type_is_priced_at_the_cheapest_that_is_not_dry() {
    let groups = [spot("cheap", "m5.large", "a", 0.08), spot("dear", "r5.large", "a", 0.34)];
    let both: Vec<_> = groups.iter().map(|one| one.group.machines()[0].clone()).collect();
    let mut scene = Scene::new(groups.into_iter().chain([on_demand("od", 0.226)]));
    scene.edit_launch("dear", |launch| launch.machines = both);
    let options = request(&[("dear", 1, 0..2), ("od", 1, 0..2)]);
    assert_eq!(bills(&scene.ranking(&options)), "dear 0.08, od 0.23");
    assert_eq!(bills(&scene.fail("cheap", NO_CAPACITY).ranking(&options)), "od 0.23, dear 0.34");
}

#[test]
fn a_weighted_group_is_not_raised_by_less_than_it_already_has_over() {
    let mut scene = Scene::new([spot("weighted", "m5.large", "a", 0.03), on_demand("od", 0.1)]);
    scene.resize("weighted", 3).launch("weighted", 4);
    scene.edit("weighted", |group| group.size.weighted = true);
    assert_eq!(scene.answer(request(&[("weighted", 1, 0..2), ("od", 1, 0..2)])), ["od"]);
    assert_eq!(scene.answer(request(&[("weighted", 2, 2..6), ("od", 2, 2..6)])), ["weighted"]);
}

#[test]
fn the_parts_of_a_burst_go_to_different_pools_before_any_has_launched() {
    let pools = ["m5-a", "m5-b", "m5-c", "c5-a", "c5-b", "c5-c"];
    let group = |(id, price): (&&str, u8)| {
        spot(id, &format!("{}.large", &id[..2]), &id[3..], f64::from(price) / 1000.0)
    };
    let mut scene = Scene::new(pools.iter().zip(100..).map(group));
    let mut part = |nth: u32| {
        let pick =
            scene.answer(request(&pools.map(|id| (id, 10, nth * 10..nth * 10 + 10)))).remove(0);
        scene.resize(&pick, 10);
        pick
    };
    assert_eq!([0, 1, 2].map(&mut part), ["m5-a", "c5-b", "m5-c"]);
}

#[test]
fn a_part_of_a_burst_goes_to_the_cheapest_nodes_though_they_spare_no_larger_one() {
    let mut scene =
        Scene::new([spot("small", "m5.large", "a", 0.03), spot("large", "m5.2xlarge", "a", 0.16)]);
    let options = request(&[("small", 3, 0..3), ("large", 3, 0..12)]);
    assert_eq!(bills(&scene.ranking(&options)), "large 0.48, small 0.57");
    scene.state().autoscaler.flags.max_nodes_per_scale_up = 3;
    assert_eq!(bills(&scene.ranking(&options)), "small 0.45, large 0.48");
}
