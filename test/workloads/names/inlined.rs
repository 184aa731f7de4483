// Spends its time in a function that is inlined into another.
#[inline(always)]
fn stir(state: u64, n: u64) -> u64 {
    (state ^ (state >> 7) ^ n) * 31 % 1_000_003
}

#[inline(never)]
fn churn(turns: u64) -> u64 {
    let (mut state, mut n) = (1, 0);
    while n < turns {
        state = stir(state, n);
        n += 1;
    }
    state
}

fn main() {
    println!("{}", churn(std::hint::black_box(50_000_000)));
}
