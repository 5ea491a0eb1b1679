//! Continues a prompt from each of its three best next tokens. It reads the prompt once, saves the
//! model's cache, and restores that for each branch.
//!
//!     python examples/chat/export.py writer.pyxc
//!     pyxc bundle writer.pyxc --for c --name writer -o writer && make -C writer
//!     BUNDLE=$PWD/writer cargo run --manifest-path examples/rust/Cargo.toml -- \
//!         writer/writer.weights 504 3575 282 4649 314
//!
//! The prompt is a list of token numbers, and so is what it prints.

mod writer;

use std::error::Error;

use writer::{Session, Weights};

const BRANCHES: usize = 3;
const NEW_TOKENS: usize = 8;

fn ranked(scores: &[f32]) -> Vec<i64> {
    let mut tokens: Vec<usize> = (0..scores.len()).collect();
    tokens.sort_by(|&x, &y| scores[y].total_cmp(&scores[x]));
    tokens.into_iter().map(|each| each as i64).collect()
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let path = arguments.next().ok_or("usage: branches WEIGHTS TOKEN...")?;
    let prompt: Vec<i64> = arguments.map(|each| each.parse()).collect::<Result<_, _>>()?;

    let weights = Weights::load(&path)?;
    let mut session = Session::open(&weights)?;
    let choices = ranked(&session.forward(&prompt)?);
    let saved = session.save()?;
    for &first in choices.iter().take(BRANCHES) {
        session.restore(&saved)?;
        let mut tokens = vec![first];
        for at in 1..NEW_TOKENS {
            tokens.push(ranked(&session.forward(&[tokens[at - 1]])?)[0]);
        }
        println!("{tokens:?}");
    }
    Ok(())
}
