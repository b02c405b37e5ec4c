use std::collections::HashSet;

use super::*;
use crate::engine::EngineEvent;
use crate::engine::fixtures::{NO_CAPACITY, Scene, on_demand, request, spot};
use crate::model::{AutoscalerInfo, Balancing, CallOutcome, LaunchFailure, Release};
use crate::settings::WriteMode;

pub(super) fn two_groups() -> Scene {
    Scene::new([spot("spot", "m5.large", "a", 0.03), on_demand("od", 0.1)]).with_handover(36)
}

pub(super) fn four_groups() -> Scene {
    let spot = [("a", 0.03), ("b", 0.04), ("c", 0.05)]
        .map(|(id, price)| spot(id, &format!("{id}5.large"), "a", price));
    Scene::new(spot.into_iter().chain([on_demand("od", 0.1)])).with_handover(36)
}

pub(super) fn declined(scene: &mut Scene) -> Option<DeclineReason> {
    scene.engine.take_events().into_iter().find_map(|event| match event {
        EngineEvent::Handover { outcome: HandoverOutcome::Declined(reason), .. } => Some(reason),
        _ => None,
    })
}

#[test]
fn a_failed_pick_is_handed_over_once_and_the_budget_ends_in_on_demand() {
    let mut scene = four_groups();
    scene.settings().handover.attempts = Some(2);
    assert_eq!(scene.pick_fails("a").hand_over(), "b 0→2");
    assert_eq!(scene.wait(5).hand_over(), "");
    assert_eq!(scene.fail("b", NO_CAPACITY).hand_over(), "od 0→2");
    assert_eq!(scene.wait(60).fail("a", NO_CAPACITY).hand_over(), "");
}

#[test]
fn nothing_is_handed_over_unless_we_were_asked_and_the_pick_was_raised_and_is_still_short() {
    assert_eq!(two_groups().resize("spot", 2).fail("spot", NO_CAPACITY).hand_over(), "");
    let mut never_raised = two_groups();
    never_raised.ask();
    assert_eq!(never_raised.fail("spot", NO_CAPACITY).hand_over(), "");
    assert_eq!(two_groups().pick_fails("spot").wait(10).resize("spot", 0).hand_over(), "");
}

#[test]
fn a_partial_launch_leaves_less_to_do_in_nodes_of_the_runner_ups_size() {
    let mut scene = two_groups();
    scene.answer(request(&[("spot", 14, 0..28), ("od", 7, 0..28)]));
    scene.resize("spot", 14).launch("spot", 5).fail("spot", NO_CAPACITY);
    assert_eq!(scene.hand_over(), "od 0→5");
}

#[test]
fn we_buy_for_no_more_pods_than_the_autoscalers_own_raise_was_for() {
    let mut scene = two_groups();
    scene.answer(request(&[("spot", 10, 0..20), ("od", 20, 0..20)]));
    assert_eq!(scene.resize("spot", 3).fail("spot", NO_CAPACITY).hand_over(), "od 0→6");
}

#[test]
fn each_group_is_raised_only_for_the_failed_pods_that_it_can_host() {
    let mut scene = four_groups();
    scene.answer(request(&[("a", 4, 0..8), ("b", 1, 0..2), ("od", 10, 0..20)]));
    scene.resize("a", 4).fail("a", NO_CAPACITY);
    assert_eq!([(); 3].map(|()| scene.hand_over()), ["b 0→1", "od 0→3", ""]);
}

#[test]
fn neither_the_clouds_maximum_nor_the_autoscalers_is_passed() {
    let mut scene = two_groups();
    assert_eq!(
        scene.edit("od", |group| group.size.max = 1).pick_fails("spot").hand_over(),
        "od 0→1"
    );

    let mut scene = two_groups();
    scene.state().autoscaler.maxima = Some([("od".into(), 1)].into());
    assert_eq!(scene.pick_fails("spot").hand_over(), "od 0→1");

    // With its flags unread, only the size that it offered is known to be allowed.
    let mut scene = two_groups();
    scene.state().autoscaler.maxima = None;
    assert_eq!(scene.pick_fails("spot").resize("od", 1).hand_over(), "od 1→2");
}

#[test]
fn the_hourly_cap_trims_a_raise_and_then_stops_them() {
    let mut scene = two_groups();
    scene.settings().handover.nodes_per_hour = 1;
    assert_eq!(scene.pick_fails("spot").hand_over(), "od 0→1");
    assert_eq!(
        (scene.hand_over(), declined(&mut scene)),
        (String::new(), Some(DeclineReason::HourlyCap))
    );
    scene.wait(3600);
    assert_eq!(scene.engine.state().raises.nodes_this_hour(scene.now), 0);
}

#[test]
fn an_old_request_is_left_alone() {
    let mut scene = two_groups();
    assert_eq!(scene.pick_fails("spot").wait(601).hand_over(), "");
    assert_eq!(declined(&mut scene), Some(DeclineReason::OldRequest));
}

#[test]
fn only_pods_that_are_still_pending_are_bought_for() {
    for (left, to) in [(0, None), (1, Some(1)), (3, Some(2))] {
        let mut scene = two_groups();
        let pending: HashSet<_> =
            scene.everything_for(0..left).pods.iter().map(|pod| pod.key).collect();
        scene.pick_fails("spot");
        assert_eq!(scene.intend(Some(pending)).commit().map(|raise| raise.to), to);
    }
}

#[test]
fn the_cloud_first_gets_to_try_a_groups_other_zones() {
    let mut scene = two_groups();
    scene.edit("spot", |group| group.zones = vec!["us-east-1a".into(), "us-east-1b".into()]).ask();
    assert_eq!(
        scene.resize("spot", 2).fail("spot", "Insufficient capacity in (us-east-1a)").hand_over(),
        ""
    );
    assert_eq!(scene.wait(20).hand_over(), "od 0→2");
}

#[test]
fn a_failure_that_would_linger_goes_straight_to_on_demand() {
    let mut scene = four_groups();
    scene.ask();
    let cancelled = LaunchFailure { lingers: true, ..scene.failure(NO_CAPACITY, 0) };
    assert_eq!(scene.resize("a", 2).report("a", cancelled).hand_over(), "od 0→2");
}

#[test]
fn machines_that_never_join_are_handed_over_at_the_timeout() {
    let mut scene = four_groups();
    scene.ask();
    assert_eq!(scene.resize("a", 2).launch("a", 2).wait(360).hand_over(), "od 0→2");
}

#[test]
fn lingering_raises_are_counted_and_past_their_cap_no_more_spot_is_tried() {
    let mut scene = four_groups();
    scene.settings().handover.lingering_nodes = 2;
    assert_eq!(scene.pick_fails("a").hand_over(), "b 0→2");
    assert_eq!(scene.wait(5).fail("b", NO_CAPACITY).engine.state().lingering_nodes(), 2);
    assert_eq!(scene.hand_over(), "od 0→2");
    assert_eq!(scene.wait(10).resize("b", 0).engine.state().lingering_nodes(), 0);
}

#[test]
fn a_raise_that_is_reset_is_redone_once() {
    let mut scene = two_groups();
    assert_eq!(scene.pick_fails("spot").hand_over(), "od 0→2");
    assert_eq!(scene.wait(10).resize("od", 1).launch("od", 1).wait(10).hand_over(), "od 1→2");
    assert_eq!(scene.wait(10).resize("od", 1).hand_over(), "");
    assert_eq!(declined(&mut scene), Some(DeclineReason::ResetTwice));
}

#[test]
fn a_write_with_no_answer_is_settled_by_reading() {
    for (applied, afterwards) in [(true, ""), (false, "od 0→2")] {
        let mut scene = two_groups();
        scene.pick_fails("spot").hand_over_with(Err(CallOutcome::Failed));
        assert_eq!(scene.wait_unread(30).hand_over(), "");
        assert_eq!(scene.resize("od", if applied { 2 } else { 0 }).wait(1).hand_over(), afterwards);
    }
}

#[test]
fn a_refusal_moves_on_throttling_tries_again_and_denial_gives_up() {
    for (outcome, next) in [
        (CallOutcome::Refused, "c 0→2"),
        (CallOutcome::Throttled, "b 0→2"),
        (CallOutcome::Denied, ""),
    ] {
        let mut scene = four_groups();
        scene.pick_fails("a").hand_over_with(Err(outcome));
        assert_eq!(scene.engine.state().raises.nodes_this_hour(scene.now), 0);
        assert_eq!(scene.wait(1).hand_over(), next);
    }
}

#[test]
fn a_request_for_the_same_pods_cancels_an_unsent_raise() {
    let mut scene = two_groups();
    scene.pick_fails("spot");
    assert!(scene.intend(None).is_saving());
    assert_eq!(scene.ask(), ["od"]);
    assert!(scene.commit().is_none());
    assert_eq!(scene.wait(30).hand_over(), "");
}

#[test]
fn a_size_is_never_written_from_an_old_or_outdated_read() {
    assert_eq!(two_groups().pick_fails("spot").wait_unread(5).hand_over(), "");
    let mut scene = two_groups();
    scene.pick_fails("spot");
    assert!(scene.intend(None).is_saving());
    scene.resize("od", 7);
    assert!(scene.commit().is_none());
    assert_eq!(scene.hand_over(), "od 7→9");
}

#[test]
fn a_group_just_named_is_not_raised_until_that_write_shows_or_clearly_wont() {
    for (seconds, size, raise) in [(1, 2, "od 2→4"), (20, 0, "od 0→2")] {
        let mut scene = two_groups();
        assert_eq!(scene.pick_fails("spot").ask_for(10..14), ["od"]);
        assert_eq!(scene.hand_over(), "");
        assert_eq!(scene.resize("od", size).wait(seconds).hand_over(), raise);
    }
}

#[test]
fn where_an_overwrite_cannot_be_prevented_only_empty_or_protected_groups_are_raised() {
    let old = AutoscalerInfo { release: Some(Release(31)), ..AutoscalerInfo::default() };
    let balancing = AutoscalerInfo {
        release: Some(Release(36)),
        balancing: Some(Balancing::default()),
        ..AutoscalerInfo::default()
    };
    let by_its_bytes = AutoscalerInfo { sends_bytes: true, ..AutoscalerInfo::default() };
    for (autoscaler, protected, raise) in [
        (old.clone(), false, ""),
        (old, true, "od 1→3"),
        (balancing, false, "od 1→3"),
        (AutoscalerInfo::default(), false, ""),
        (by_its_bytes, false, "od 1→3"),
    ] {
        let mut scene = two_groups();
        scene.state().autoscaler = autoscaler;
        scene.resize("od", 1).launch("od", 1).edit("od", |group| group.protected = protected);
        assert_eq!(scene.pick_fails("spot").hand_over(), raise, "{:?}", scene.state().autoscaler);
    }
}

#[test]
fn a_scale_up_made_while_we_were_down_is_not_doubled() {
    let mut scene = two_groups();
    assert_eq!(scene.pick_fails("spot").restart().resize("od", 2).wait(10).hand_over(), "");
    assert_eq!(two_groups().pick_fails("spot").restart().wait(1).wait(10).hand_over(), "od 0→2");
}

#[test]
fn a_dry_run_says_once_what_it_would_do_and_holds_nothing() {
    let mut scene = two_groups();
    scene.settings().writes = WriteMode::Observe;
    assert_eq!([scene.pick_fails("spot").hand_over(), scene.hand_over()], ["", ""]);
    let said = scene
        .engine
        .take_events()
        .into_iter()
        .filter(|event| event.to_string().contains("would have raised od from 0 to 2"));
    assert_eq!(said.count(), 1);
    assert_eq!(scene.ask(), ["od"]);
}
