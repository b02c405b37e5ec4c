mod properties;

use std::time::Duration;

use crate::engine::tests::fixtures::{NO_CAPACITY, Scene, on_demand, request, spot};
use crate::model::{CapacityType, HourlyPrice, Purchase};
use crate::pick::Basis;
use crate::settings::{Adjustment, Pattern, PriceRule, Selector, Tier};

fn groups(pattern: &str) -> Selector {
    Selector { groups: Some(Pattern::new(pattern).unwrap()), ..Selector::default() }
}

fn rule(pattern: &str, adjustment: Adjustment) -> PriceRule {
    PriceRule { selector: groups(pattern), instance_types: None, market: None, adjustment }
}

fn price(amount: f64) -> HourlyPrice {
    amount.try_into().unwrap()
}

#[test]
fn cost_is_per_unit_of_work_and_old_or_prepaid_prices_count() {
    let mut scene = Scene::new([
        spot("small", "m5.large", "a", 0.04),
        spot("large", "m5.2xlarge", "a", 0.13),
        on_demand("prepaid", 0.2),
    ]);
    let options = request(&[("small", 4, 0..4), ("large", 1, 0..4), ("prepaid", 4, 0..4)]);
    assert_eq!(scene.wait(5 * 3600).answer(options.clone()), ["large"]);

    scene.settings().price_rules = vec![rule("prepaid", Adjustment::Hourly(price(0.0)))];
    assert_eq!(scene.answer(options), ["prepaid"]);
}

#[test]
fn an_option_is_not_cheap_just_because_it_places_fewer_pods() {
    let mut scene =
        Scene::new([spot("few", "m5.large", "a", 0.04), spot("all", "m5.4xlarge", "a", 0.2)]);
    assert_eq!(scene.answer(request(&[("few", 1, 0..1), ("all", 1, 0..8)])), ["all"]);
}

#[test]
fn near_ties_are_all_returned() {
    let prices = [("a", 0.100), ("b", 0.102), ("c", 0.104)];
    assert_eq!(
        Scene::new(prices.map(|(id, price)| spot(id, "m5.large", id, price))).ask(),
        ["a", "b"]
    );
}

#[test]
fn with_everything_backed_off_the_first_to_recover_is_named() {
    let mut scene = Scene::new([
        spot("cheap", "m5.large", "a", 0.03),
        spot("dear", "c5.large", "a", 0.05),
        on_demand("od", 0.1),
    ]);
    scene
        .fail("od", "The key pair x does not exist")
        .fail("dear", NO_CAPACITY)
        .wait(60)
        .fail("cheap", NO_CAPACITY);
    assert_eq!(scene.ask(), ["dear"]);
}

#[test]
fn a_guess_never_beats_or_ties_a_quote_for_the_same_pods() {
    let mut scene =
        Scene::new([spot("guessed", "x9.large", "a", 0.0), spot("quoted", "m5.large", "a", 0.9)]);
    scene.settings().tie_tolerance = 0.5;
    assert_eq!(scene.resize("quoted", 9).launch("quoted", 9).ask(), ["quoted"]);

    for guessed_nodes in [1, 8] {
        let options = request(&[("guessed", guessed_nodes, 0..12), ("quoted", 4, 0..12)]);
        assert_eq!(scene.answer(options), ["quoted"]);
    }
}

#[test]
fn spot_that_is_worth_retrying_does_not_tie_with_on_demand() {
    let mut scene = Scene::new([spot("spot", "m5.large", "a", 0.06), on_demand("od", 0.1)]);
    scene.settings().half_life = Duration::from_hours(2);
    assert_eq!(scene.fail("spot", NO_CAPACITY).wait(200).ask(), ["spot"]);
}

#[test]
fn a_missing_spot_price_is_estimated_from_on_demand() {
    let scene = Scene::new([spot("spot", "m5.large", "a", 0.0), on_demand("od", 0.1)]);
    let price = scene.ranked("spot").price;
    assert_eq!(price.basis, Basis::Estimated);
    assert!((price.hourly - 0.035).abs() < 1e-9);
}

#[test]
fn without_on_demand_prices_usable_spot_comes_first_however_dear() {
    let mut scene = Scene::new([spot("spot", "g5.large", "a", 0.9), on_demand("od", 0.0)]);
    assert_eq!(scene.ask(), ["spot"]);
    assert_eq!(scene.fail("spot", NO_CAPACITY).ask(), ["od"]);
}

#[test]
fn groups_that_could_not_be_read_are_left_to_the_next_expander() {
    let mut scene = Scene::new([]);
    assert_eq!(scene.answer(request(&[("a", 1, 0..4), ("b", 4, 0..2)])), ["a", "b"]);
}

#[test]
fn the_ceiling_excludes_quotes_and_guesses_alike() {
    let mut scene = Scene::new([spot("dear", "g5.large", "a", 0.9), on_demand("unpriced", 0.0)]);
    scene.settings().ceiling = Some(price(0.001));
    assert_eq!(
        (scene.verdict("dear"), scene.verdict("unpriced")),
        ("over-ceiling", "over-ceiling")
    );
}

#[test]
fn a_savings_plan_can_beat_spot() {
    let mut scene = Scene::new([spot("spot", "m5.large", "a", 0.06), on_demand("od", 0.1)]);
    scene.settings().price_rules = vec![PriceRule {
        market: Some(CapacityType::OnDemand),
        ..rule(".*", Adjustment::Discount(0.5))
    }];
    assert_eq!(scene.ask(), ["od"]);
}

#[test]
fn a_tier_beats_price_until_it_fails_or_its_limit_passes() {
    let mut scene = Scene::new([
        spot("first-a", "m5.large", "a", 0.05),
        spot("first-b", "r5.large", "a", 0.06),
        spot("not-first-c", "c5.large", "a", 0.01),
    ]);
    scene.settings().tiers = vec![Tier {
        selector: groups("first-."),
        limit: Some(Duration::from_secs(100)),
        ..Tier::default()
    }];
    assert_eq!(scene.ask(), ["first-a"]);
    assert_eq!(scene.try_and_fail("first-a").ask(), ["first-b"]);
    scene.resize("first-b", 2).wait(40);
    assert_eq!(scene.ask(), ["not-first-c"]);
    assert_eq!(scene.ask_for(10..14), ["first-b"]);
}

#[test]
fn a_tier_can_select_by_label() {
    let mut scene = Scene::new([spot("spot", "m5.large", "a", 0.03), on_demand("od", 0.1)]);
    let labels: std::collections::BTreeMap<_, _> =
        [("pool".to_owned(), "reserved".to_owned())].into();
    let mut options = request(&[("spot", 1, 0..4), ("od", 1, 0..4)]);
    options.candidates[1].template.labels = labels.clone();
    scene.settings().tiers =
        vec![Tier { selector: Selector { groups: None, labels }, ..Tier::default() }];
    assert_eq!(scene.answer(options), ["od"]);
}

#[test]
fn a_multi_zone_group_is_usable_until_its_last_zone_fails() {
    let mut scene = Scene::new([spot("wide", "m5.large", "a", 0.03), on_demand("od", 0.1)]);
    scene.edit("wide", |group| group.zones = vec!["us-east-1a".into(), "us-east-1b".into()]);
    assert_eq!(
        scene.fail("wide", "Insufficient capacity in (us-east-1a)").verdict("wide"),
        "eligible"
    );
    assert_eq!(
        scene.fail("wide", "Insufficient capacity in (us-east-1b)").verdict("wide"),
        "backed-off"
    );
}

#[test]
fn a_mixed_group_needs_spot_only_once_its_on_demand_base_is_full() {
    let mut scene = Scene::new([spot("mixed", "m5.large", "a", 0.03), on_demand("od", 0.1)]);
    scene
        .edit_launch("mixed", |launch| launch.purchase = Purchase { base: 2, percent: 0 })
        .fail("mixed", NO_CAPACITY);
    assert_eq!((scene.verdict("mixed"), scene.ranked("mixed").spot_nodes), ("eligible", 0));
    scene.resize("mixed", 1).launch("mixed", 1);
    assert_eq!((scene.verdict("mixed"), scene.ranked("mixed").spot_nodes), ("backed-off", 1));
    assert!((scene.ranked("mixed").price.hourly - 0.065).abs() < 1e-9);
}

#[test]
fn a_full_subnet_stops_only_groups_that_have_no_other() {
    let mut scene = Scene::new([
        spot("a", "m5.large", "a", 0.03),
        on_demand("same", 0.1),
        on_demand("two", 0.1),
    ]);
    for (id, subnets) in
        [("a", &["subnet-1"][..]), ("same", &["subnet-1"]), ("two", &["subnet-1", "subnet-2"])]
    {
        scene.edit(id, |group| {
            group.subnets = subnets.iter().map(|&subnet| subnet.into()).collect();
        });
    }
    assert_eq!(
        scene.fail("a", "There are not enough free addresses in subnet 'subnet-1'").ask(),
        ["two"]
    );
}

#[test]
fn a_broken_configuration_says_nothing_of_a_twin() {
    let mut scene =
        Scene::new([spot("a1", "m5.large", "a", 0.03), spot("a2", "m5.large", "a", 0.03)]);
    assert_eq!(scene.fail("a1", "The image id 'ami-1' does not exist").ask(), ["a2"]);
}
