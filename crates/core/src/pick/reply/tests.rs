use std::ops::Range;
use std::time::Duration;

use crate::engine::fixtures::{NO_CAPACITY, Scene, on_demand, request, spot};
use crate::model::{Release, ScaleUpRequest};
use crate::settings::{Pattern, Selector, Tier};

const HELD: [&str; 0] = [];
const FIVE_MINUTES: Duration = Duration::from_mins(5);

fn two_groups(release: u32) -> Scene {
    Scene::new([spot("spot", "m5.large", "a", 0.03), on_demand("od", 0.1)]).with_handover(release)
}

fn handed_over(release: u32) -> Scene {
    let mut scene = two_groups(release);
    assert_eq!(scene.pick_fails("spot").hand_over(), "od 0→2");
    scene.resize("spot", 0).launch("od", 2);
    scene
}

/// Asks every ten seconds, as cluster-autoscaler does.
fn seconds_held(scene: &mut Scene, request: &ScaleUpRequest) -> u64 {
    (0..100)
        .find(|&round| !scene.wait(10 * u64::from(round > 0)).answer(request.clone()).is_empty())
        .unwrap()
        * 10
}

fn with_placeholders(mut request: ScaleUpRequest) -> ScaleUpRequest {
    request.pods.iter_mut().take(4).for_each(|pod| pod.placeholder = true);
    request
}

fn patient(scene: &Scene, pods: Range<u32>) -> ScaleUpRequest {
    let mut request = scene.everything_for(pods);
    request.pods.iter_mut().take(4).for_each(|pod| pod.patience = Some(FIVE_MINUTES));
    request
}

#[test]
fn from_1_36_the_same_pods_are_held_until_our_nodes_are_ready() {
    let mut scene = handed_over(36);
    assert_eq!(scene.wait(150).ask(), HELD);
    scene.state().ready = Some(["od/0".into(), "od/1".into()].into());
    assert_eq!(seconds_held(&mut scene, &request(&[("od", 2, 0..4)])), 20);
}

#[test]
fn a_hold_for_nodes_that_never_come_ends_when_hand_over_has_had_its_turn_after_the_launch_timeout()
{
    assert_eq!(seconds_held(&mut handed_over(36), &request(&[("od", 2, 0..4)])), 360 + 20);
}

#[test]
fn before_1_36_they_are_held_only_while_its_cache_may_be_stale() {
    assert_eq!(seconds_held(&mut handed_over(35), &request(&[("od", 2, 0..4)])), 80);
}

#[test]
fn new_pods_that_we_fail_to_buy_for_wait_behind_held_ones_for_under_90_seconds() {
    let mut scene = handed_over(36);
    assert_eq!(seconds_held(scene.wait(100), &request(&[("od", 3, 0..6)])), 80);
}

#[test]
fn a_group_just_raised_is_left_out_and_new_pods_go_elsewhere_or_wait() {
    let mut scene = handed_over(36);
    assert_eq!(scene.answer(request(&[("od", 1, 10..12), ("unread", 1, 10..12)])), ["unread"]);
    assert_eq!(
        seconds_held(&mut handed_over(36), &request(&[("spot", 1, 20..22), ("od", 1, 20..22)])),
        80
    );
}

#[test]
fn an_old_release_is_never_sent_an_empty_reply_nor_a_size_below_ours_if_it_can_be_helped() {
    assert_eq!(handed_over(31).ask(), ["od"]);
    assert_eq!(
        handed_over(31).answer(request(&[("spot", 1, 10..12), ("od", 1, 10..12)])),
        ["spot"]
    );
    assert_eq!(handed_over(31).answer(request(&[("od", 1, 10..12)])), ["od"]);
}

#[test]
fn patient_pods_take_spot_when_it_returns_and_on_demand_at_their_limit() {
    let mut scene = two_groups(32);
    scene.report("spot", scene.failure(NO_CAPACITY, 60));
    let batch = patient(&scene, 0..4);
    assert_eq!(scene.ask_for(10..14), ["od"]);
    assert_eq!(seconds_held(&mut scene, &batch), 120);
    assert_eq!(scene.answer(batch.clone()), ["spot"]);

    assert_eq!(scene.resize("spot", 2).fail("spot", NO_CAPACITY).hand_over(), "");
    assert_eq!(seconds_held(scene.resize("spot", 0), &batch), 180);
    assert_eq!(scene.answer(batch), ["od"]);
}

#[test]
fn a_wait_for_spot_ends_when_other_work_shares_the_option_and_needs_1_32() {
    let mut scene = two_groups(36);
    scene.fail("spot", NO_CAPACITY);
    assert_eq!(scene.answer(patient(&scene, 0..4)), HELD);
    assert_eq!(scene.answer(patient(&scene, 0..5)), ["od"]);
    scene.state().autoscaler.release = Some(Release(31));
    assert_eq!(scene.answer(patient(&scene, 0..4)), ["od"]);
}

#[test]
fn a_tiers_wait_holds_even_once_its_groups_are_no_longer_offered() {
    let mut scene = two_groups(36);
    let selector = Selector { groups: Pattern::new("spot").ok(), ..Selector::default() };
    scene.settings().tiers =
        vec![Tier { selector, limit: None, wait_for_spot: Some(FIVE_MINUTES) }];
    assert_eq!(scene.ask(), ["spot"]);
    assert_eq!(seconds_held(&mut scene, &request(&[("od", 2, 0..4)])), 300);
    assert_eq!(scene.answer(request(&[("od", 2, 10..14)])), ["od"]);
}

#[test]
fn placeholders_get_only_healthy_spot_and_no_hand_over_and_never_hold_real_pods_up() {
    let mut scene = two_groups(36);
    let mixed = with_placeholders(request(&[("spot", 2, 0..4), ("od", 1, 4..6)]));
    assert_eq!(scene.answer(mixed), ["od"]);

    let mut scene = two_groups(36);
    let alone = with_placeholders(scene.everything_for(0..4));
    assert_eq!(scene.answer(alone.clone()), ["spot"]);
    assert_eq!(scene.resize("spot", 2).wait(5).fail("spot", NO_CAPACITY).hand_over(), "");
    assert_eq!(scene.answer(alone), HELD);
}

#[test]
fn placeholders_are_not_bought_for_again_while_their_nodes_wait_for_our_label() {
    let mut scene = two_groups(36);
    let alone = with_placeholders(scene.everything_for(0..4));
    assert_eq!(scene.answer(alone.clone()), ["spot"]);
    scene.resize("spot", 2).launch("spot", 2).wait(50);
    scene.state().ready = Some(["spot/0".into()].into());
    assert_eq!(scene.wait(1).answer(alone.clone()), HELD);
    scene.state().ready = Some(["spot/0".into(), "spot/1".into()].into());
    assert_eq!(seconds_held(&mut scene, &alone), 20);
}
