use std::convert::Infallible;

use futures::{FutureExt, StreamExt, stream};
use http_body::Frame;
use http_body_util::StreamBody;

use super::*;
use crate::expander::proto::grpcplugin;
use crate::expander::proto::grpcplugin::BestOptionsRequest;
use crate::expander::proto::kubernetes::ObjectMeta;

/// Sent by a real cluster-autoscaler 1.30.7 for four pods of 1.5 CPUs and 2 GiB.
const TWO_OPTIONS: &[u8] =
    include_bytes!("../../../tests/fixtures/autoscaler-1.30.7-2-options.bin");
const THIRTEEN_OPTIONS: &[u8] =
    include_bytes!("../../../tests/fixtures/autoscaler-1.30.7-13-options.bin");

/// Ends in silence rather than a close, so a decoder that waits for more shows as `None`.
fn body(declared: usize, message: &[u8], frame: usize) -> impl Body<Data = Bytes> + Unpin + use<> {
    let bytes = [&[0][..], &(declared as u32).to_be_bytes(), message].concat();
    let frames = bytes
        .chunks(frame)
        .map(|chunk| Ok::<_, Infallible>(Frame::data(Bytes::copy_from_slice(chunk))));
    StreamBody::new(stream::iter(frames.collect::<Vec<_>>()).chain(stream::pending()))
}

fn decoder() -> Decoder {
    Decoder::new(ByteSize::mib(512))
}

fn decode(message: &[u8]) -> Result<Request, Refusal> {
    decoder().decode(body(message.len(), message, 16_384)).now_or_never().unwrap()
}

fn pod(name: &str) -> Vec<u8> {
    Pod { metadata: Some(ObjectMeta { name: name.into(), ..Default::default() }), ..Pod::default() }
        .encode_to_vec()
}

fn request(pod_bytes: Vec<Vec<u8>>) -> BestOptionsRequest {
    let option = grpcplugin::Option {
        node_group_id: "a".into(),
        node_count: 2,
        pod_bytes,
        ..Default::default()
    };
    BestOptionsRequest { options: vec![option], ..Default::default() }
}

#[test]
fn real_requests_decode_to_their_demand() {
    for (capture, options) in [(TWO_OPTIONS, 2), (THIRTEEN_OPTIONS, 13)] {
        let Request { scale_up: offer, undecodable_pods, undecodable_nodes, .. } =
            decode(capture).unwrap();
        assert_eq!((offer.candidates.len(), undecodable_pods, undecodable_nodes), (options, 0, 0));
        assert_eq!(offer.pods.iter().map(|pod| pod.work).collect::<Vec<_>>(), [1750; 4]);
        for candidate in &offer.candidates {
            assert_eq!((candidate.nodes, candidate.pods.len()), (2, 4));
            assert!(
                candidate.template.labels["node.kubernetes.io/instance-type"].ends_with(".xlarge")
            );
            assert!((5000..=8000).contains(&candidate.template.capacity), "{candidate:?}");
        }
    }
}

#[test]
fn where_the_transport_cuts_frames_makes_no_difference() {
    for frame in [1, 2, 7, 1000] {
        let cut = decoder().decode(body(TWO_OPTIONS.len(), TWO_OPTIONS, frame)).now_or_never();
        assert_eq!(cut, Some(decode(TWO_OPTIONS)));
    }
}

#[test]
fn a_broken_or_oversized_pod_or_node_is_counted_and_the_rest_is_kept() {
    let mut request = request(vec![pod("good"), vec![0xff; 3], pod(&"x".repeat(LARGEST_OBJECT))]);
    request.node_bytes_map.insert("a".into(), vec![0xff; 3]);
    let decoded = decode(&request.encode_to_vec()).unwrap();
    assert_eq!((decoded.undecodable_pods, decoded.undecodable_nodes), (2, 1));
    assert_eq!(decoded.scale_up.candidates[0].pods.len(), 3);
}

#[test]
fn nameless_pods_are_told_apart_but_not_counted_twice() {
    let mut request = request(vec![pod(""), pod("")]);
    request.options[0].pod = vec![Pod::decode(&pod("")[..]).unwrap(); 2];
    assert_eq!(decode(&request.encode_to_vec()).unwrap().scale_up.pods.len(), 2);
}

#[test]
fn a_request_past_the_limit_is_refused_on_its_first_five_bytes() {
    let refusal = decoder().decode(body(600 << 20, &[], 5)).now_or_never();
    assert!(matches!(refusal, Some(Err(Refusal::TooLarge { .. }))));
}

#[test]
fn requests_share_one_memory_allowance_and_give_it_back() {
    let decoder = decoder();
    let large = request(vec![pod(&"x".repeat(LARGEST_OBJECT - 100))]).encode_to_vec();
    let stalled = || Box::pin(decoder.decode(body(large.len(), &large[..100], 100)));
    let mut health: Vec<_> = (0..40).map(|_| stalled()).collect();
    let refused = health.iter_mut().filter_map(FutureExt::now_or_never);
    assert_eq!(refused.filter(|result| *result == Err(Refusal::TooMuch(MEMORY))).count(), 8);

    drop(health);
    assert!(decoder.decode(body(large.len(), &large, 16_384)).now_or_never().unwrap().is_ok());
}

#[test]
fn damaged_requests_end_in_a_result_and_never_in_a_panic_or_a_wait() {
    let mut random = fastrand::Rng::with_seed(7);
    let results = (0..1000).map(|_| {
        let mut damaged = TWO_OPTIONS.to_vec();
        for _ in 0..8 {
            damaged[random.usize(..TWO_OPTIONS.len())] = random.u8(..);
        }
        decode(&damaged)
    });
    let refused = results.filter(Result::is_err).count();
    assert!((1..500).contains(&refused), "{refused}");
}
