//! GPT-2's forward pass. It takes `&impl Enqueue`, so a prompt runs on a stream, and the same code records a graph for
//! the tokens after it.

use gpu_algorithms::{Algorithms, Matrix};
use gpu_runtime::{
    Buffer, DeviceKind, Enqueue, Grid, GrowableBuffer, KernelArgs, LaunchId, Module, Result,
    SharedArray, Source, Stream,
};

use crate::folder::{Affine, Config, Weights};

pub struct Model {
    pub config: Config,
    weights: Weights,
    module: Module,
    group_size: usize,
}

/// For each layer, the key and the value of each token so far.
pub struct Cache {
    layers: Vec<GrowableBuffer<f32>>,
    per_token: usize,
}

impl Cache {
    pub fn resize(&mut self, tokens: usize) -> Result<()> {
        self.layers.iter_mut().try_for_each(|layer| layer.resize(tokens * self.per_token))
    }
}

impl Model {
    pub fn new(stream: &Stream, config: Config, weights: Weights) -> Result<Self> {
        let source = Source::new(include_str!("kernels.c"))
            .define("WIDTH", config.n_embd)
            .define("HEAD_WIDTH", config.n_embd / config.n_head);
        let info = stream.device().info();
        // On a CPU, items that wait for each other cost more than they gain.
        let group_size =
            if info.kind() == DeviceKind::Cpu { 1 } else { info.max_group_size().min(256) };
        Ok(Self { module: stream.device().compile(source)?, config, weights, group_size })
    }

    /// Returns an empty cache. It takes memory only as it grows, and its addresses stay valid in a graph.
    pub fn new_cache(&self, stream: &Stream) -> Result<Cache> {
        let per_token = 2 * self.config.n_embd;
        let layers = self
            .weights
            .layers
            .iter()
            .map(|_| stream.alloc_growable(self.config.n_positions * per_token));
        Ok(Cache { layers: layers.collect::<Result<_>>()?, per_token })
    }

    /// Adds `tokens`, which start at `position`, to the cache. Sets the first of them to the likeliest next token.
    ///
    /// In a graph, it returns the launches whose first argument is the position.
    ///
    /// # Safety
    /// Whenever the work runs, there is a token, each is in the vocabulary, and the cache's length reaches the last one.
    pub unsafe fn predict(
        &self,
        target: &impl Enqueue,
        cache: &mut Cache,
        tokens: &mut Buffer<u64>,
        position: u32,
    ) -> Result<Vec<LaunchId>> {
        let Config { n_embd: width, n_head: heads, n_positions, vocab_size, .. } = self.config;
        let weights = &self.weights;
        let count = tokens.len();
        let len = count * width;
        let mut positioned = Vec::new();
        let mut x = target.alloc::<f32>(len)?;
        // The output of the last attention or MLP, and its bias, which are yet to be added to `x`.
        let mut update = None;

        // SAFETY: the weights have the configuration's shapes, and the other buffers are allocated here with a row for
        // each token. The caller vouches for the tokens and the cache.
        let last = unsafe {
            let args = (position, &mut x, &*tokens, &weights.of_token, &weights.of_position, len);
            self.launch(target, "embed", Grid::for_len(len), args)?;
            positioned.extend(target.last_launch());

            for (layer, cache) in weights.layers.iter().zip(&mut cache.layers) {
                let normal =
                    self.add_and_normalise(target, &mut x, update, &layer.attention_norm)?;
                let projected = multiply(target, &normal, count, &layer.attention_in)?;
                let bias = &layer.attention_in.bias;
                self.launch(
                    target,
                    "append",
                    Grid::for_len(2 * len),
                    (position, &mut *cache, &projected, bias, 2 * len),
                )?;
                positioned.extend(target.last_launch());

                let mut attended = target.alloc::<f32>(len)?;
                let [of_tokens, of_items] =
                    [n_positions, self.group_size.max(width / heads)].map(SharedArray::<f32>::new);
                let args =
                    (position, &mut attended, &projected, bias, &*cache, of_tokens, of_items);
                self.launch(
                    target,
                    "attend",
                    Grid::new([count, heads], [self.group_size, 1]),
                    args,
                )?;
                positioned.extend(target.last_launch());
                update = Some((
                    multiply(target, &attended, count, &layer.attention_out)?,
                    &layer.attention_out.bias,
                ));

                let normal = self.add_and_normalise(target, &mut x, update, &layer.mlp_norm)?;
                let mut hidden = multiply(target, &normal, count, &layer.mlp_in)?;
                let (bias, hidden_len) = (&layer.mlp_in.bias, hidden.len());
                self.launch(
                    target,
                    "gelu",
                    Grid::for_len(hidden_len),
                    (&mut hidden, bias, bias.len() as u32, hidden_len),
                )?;
                update =
                    Some((multiply(target, &hidden, count, &layer.mlp_out)?, &layer.mlp_out.bias));
            }
            self.add_and_normalise(target, &mut x, update, &weights.final_norm)?
        };

        let mut scores = target.alloc::<f32>(vocab_size)?;
        let scoring =
            Matrix::new(weights.scoring.as_ref().unwrap_or(&weights.of_token), vocab_size, width);
        let last = Matrix::new(last.slice(len - width..)?, 1, width);
        target.gemm(
            Matrix::new(&mut scores, 1, vocab_size),
            last,
            scoring.transposed(),
            1.0,
            0.0,
        )?;
        target.argmax_rows(&mut tokens.slice_mut(..1)?, &scores, vocab_size)?;
        Ok(positioned)
    }

    /// # Safety
    /// `x` and the update have the same whole number of rows, and the bias and `norm` have one.
    unsafe fn add_and_normalise(
        &self,
        target: &impl Enqueue,
        x: &mut Buffer<f32>,
        update: Option<(Buffer<f32>, &Buffer<f32>)>,
        norm: &Affine,
    ) -> Result<Buffer<f32>> {
        let mut out = target.alloc(x.len())?;
        let grid = Grid::new([x.len() / self.config.n_embd], [self.group_size]);
        let (update, bias) = update.unzip();
        let args = (
            &mut out,
            x,
            update.as_ref(),
            bias,
            &norm.weight,
            &norm.bias,
            self.config.layer_norm_epsilon,
        );
        // SAFETY: passed on to the caller.
        unsafe { self.launch(target, "add_and_normalise", grid, args) }?;
        Ok(out)
    }

    /// # Safety
    /// As for any launch.
    unsafe fn launch(
        &self,
        target: &impl Enqueue,
        name: &str,
        grid: Grid,
        args: impl KernelArgs,
    ) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { target.launch(&self.module.kernel(name)?, grid, args) }
    }
}

/// Returns the product of the `rows` rows of `x` and the matrix of `by`, without the bias.
fn multiply(
    target: &impl Enqueue,
    x: &Buffer<f32>,
    rows: usize,
    by: &Affine,
) -> Result<Buffer<f32>> {
    let (inputs, outputs) = (x.len() / rows, by.bias.len());
    let mut out = target.alloc(rows * outputs)?;
    target.gemm(
        Matrix::new(&mut out, rows, outputs),
        Matrix::new(x, rows, inputs),
        Matrix::new(&by.weight, inputs, outputs),
        1.0,
        0.0,
    )?;
    Ok(out)
}
