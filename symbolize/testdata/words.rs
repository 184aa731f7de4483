// A little of much of the standard library, so that it is inlined and linked.
use std::collections::{BTreeMap, BinaryHeap, HashMap, VecDeque};
use std::io::BufRead;

#[inline(always)]
fn stir(state: u64) -> u64 {
    state.rotate_left(5).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[inline(never)]
fn digest<T: AsRef<[u8]>>(word: T) -> u64 {
    word.as_ref().iter().fold(1, |state, &b| stir(state ^ u64::from(b)))
}

fn main() {
    let mut counts: HashMap<String, usize> = HashMap::new();
    for line in std::io::stdin().lock().lines().map_while(Result::ok) {
        for word in line.split_whitespace() {
            *counts.entry(word.to_lowercase()).or_default() += 1;
        }
    }
    let ordered: BTreeMap<u64, &String> = counts.keys().map(|w| (digest(w), w)).collect();
    let heap: BinaryHeap<_> = counts.iter().map(|(w, n)| (*n, w.clone())).collect();
    let queue: VecDeque<f64> = counts.keys().filter_map(|w| w.parse().ok()).collect();
    std::thread::scope(|s| {
        s.spawn(|| println!("{ordered:?} {heap:?} {queue:?}"));
    });
}
