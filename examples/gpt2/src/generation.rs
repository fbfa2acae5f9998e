//! Greedy generation: the prompt runs once, and one graph is then updated and replayed for each token.

use anyhow::{Result, ensure};
use gpu_runtime::{Buffer, Graph, LaunchId, Stream};

use crate::model::{Cache, Model};

pub struct Generation {
    stream: Stream,
    cache: Cache,
    /// The latest token, which a replay replaces with the next.
    token: Buffer<u64>,
    position: u32,
    graph: Graph,
    positioned: Vec<LaunchId>,
}

impl Generation {
    /// Reads the prompt, and predicts the first token.
    pub fn start(stream: &Stream, model: &Model, prompt: &[u32]) -> Result<Self> {
        let vocabulary = model.config.vocab_size;
        ensure!(!prompt.is_empty(), "the prompt is empty");
        for &token in prompt {
            ensure!(
                (token as usize) < vocabulary,
                "the prompt has the token {token}, and the model has only {vocabulary}"
            );
        }
        let mut cache = model.new_cache(stream)?;
        cache.resize(prompt.len())?;
        let mut tokens =
            stream.upload(&prompt.iter().map(|&it| it.into()).collect::<Vec<u64>>())?;
        // SAFETY: the tokens are checked, and the cache holds them all.
        unsafe { model.predict(stream, &mut cache, &mut tokens, 0) }?;
        let mut token = stream.alloc(1)?;
        stream.copy(&mut token, &tokens.slice(..1)?)?;

        let builder = stream.new_graph();
        // SAFETY: the token is always one that the model chose, and `advance` grows the cache before each replay.
        let positioned = unsafe { model.predict(&builder, &mut cache, &mut token, 0) }?;
        Ok(Self {
            stream: stream.clone(),
            cache,
            token,
            position: prompt.len() as u32,
            graph: builder.build()?,
            positioned,
        })
    }

    /// Waits for the latest token.
    pub fn token(&self) -> Result<u32> {
        Ok(self.stream.get(&self.token, 0)? as u32)
    }

    /// Predicts the token after the latest.
    pub fn advance(&mut self) -> Result<()> {
        self.cache.resize(self.position as usize + 1)?;
        for &launch in &self.positioned {
            // SAFETY: the cache reaches that position, and its capacity is the model's number of positions.
            unsafe { self.graph.update_argument(launch, 0, self.position) }?;
        }
        self.position += 1;
        Ok(self.stream.replay(&self.graph)?)
    }
}
