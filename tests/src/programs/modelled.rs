//! One buffer of a random program, with the contents that it must have.

use gpu_runtime::{
    Buffer, BufferPart, Graph, Grid, GrowableBuffer, Kernel, LaunchId, Result, Stream, View,
    ViewMut,
};

use crate::library::{allows_concurrent_libraries, library_copy};

pub(super) struct Modelled {
    pub(super) storage: Storage,
    pub(super) model: Vec<u32>,
    graph: Option<Adding>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sort {
    Plain,
    Part,
    Growable,
}

pub(super) enum Storage {
    Plain(Buffer<u32>),
    Part(BufferPart<u32>),
    Growable(GrowableBuffer<u32>),
}

/// A graph that adds two terms to every element of the buffer.
struct Adding {
    graph: Graph,
    launch: LaunchId,
    /// The term that the graph writes to a temporary buffer. The other is an argument, which each replay updates.
    fixed_term: u32,
}

impl Modelled {
    /// The capacity of a growable buffer, which is a little over two pages.
    pub(super) const CAPACITY: usize = 1_100_000;

    pub(super) fn new(stream: &Stream, sort: Sort, len: usize, value: u32) -> Result<Self> {
        let mut storage = match sort {
            Sort::Plain => Storage::Plain(stream.alloc(len)?),
            Sort::Part => Storage::Part(BufferPart::from(stream.alloc(len + 3)?).split_off(3)?),
            Sort::Growable => {
                let mut buffer = stream.alloc_growable(Self::CAPACITY)?;
                buffer.resize(len)?;
                Storage::Growable(buffer)
            }
        };
        stream.fill(&mut storage.view_mut(), value)?;
        Ok(Self { storage, model: vec![value; len], graph: None })
    }

    pub(super) fn into_graph(self) -> Option<Graph> {
        self.graph.map(|adding| adding.graph)
    }

    /// Resizes a growable buffer, and fills any new elements with `value`.
    pub(super) fn resize(&mut self, stream: &Stream, len: usize, value: u32) -> Result<()> {
        let Storage::Growable(buffer) = &mut self.storage else { return Ok(()) };
        // With no graph, shrinking gives pages back.
        self.graph.take_if(|_| value.is_multiple_of(2));
        buffer.resize(len)?;
        stream.fill(&mut buffer.slice_mut(self.model.len().min(len)..)?, value)?;
        self.model.resize(len, value);
        // SAFETY: the buffer has that many elements until the next resize, which updates the launch again.
        self.graph.iter().try_for_each(|adding| unsafe {
            adding.graph.update_argument(adding.launch, 3, len as u64)?;
            adding.graph.update_grid(adding.launch, Grid::for_len(len))
        })
    }

    pub(super) fn replay(&mut self, stream: &Stream, add_terms: &Kernel, value: u32) -> Result<()> {
        let adding = match self.graph.take() {
            Some(adding) => adding,
            None => self.record(stream, add_terms, value)?,
        };
        let Adding { graph, launch, fixed_term } = self.graph.insert(adding);
        let sum = fixed_term.wrapping_add(value);
        self.model.iter_mut().for_each(|element| *element = element.wrapping_add(sum));
        // SAFETY: any term is sound, and the new buffer has the one element that the kernel reads.
        unsafe {
            graph.update_argument(*launch, 1, value)?;
            if value.is_multiple_of(8) {
                graph.update_argument(*launch, 0, &stream.upload(&[*fixed_term])?)?;
            }
        }
        stream.replay(graph)
    }

    fn record(&mut self, stream: &Stream, add_terms: &Kernel, fixed_term: u32) -> Result<Adding> {
        let mut builder = stream.new_graph();
        let mut term = builder.alloc(1)?;
        builder.fill(&mut term, fixed_term)?;
        if fixed_term % 4 == 1 && allows_concurrent_libraries(stream.device()) {
            let mut copy = builder.zeros(1)?;
            library_copy(&builder, &mut copy, &term)?;
            term = copy;
        }
        let len = self.model.len();
        let grid = Grid::for_len(len);
        // SAFETY: `term` has one element, and the buffer has `len`.
        unsafe {
            match &mut self.storage {
                Storage::Growable(buffer) => {
                    builder.launch(add_terms, grid, (&term, 0u32, buffer, len))
                }
                other => builder.launch(add_terms, grid, (&term, 0u32, other.view_mut(), len)),
            }
        }?;
        let launch = builder.last_launch().expect("a launch has been recorded");
        Ok(Adding { graph: builder.build()?, launch, fixed_term })
    }
}

impl Storage {
    pub(super) fn sort(&self) -> Sort {
        match self {
            Self::Plain(_) => Sort::Plain,
            Self::Part(_) => Sort::Part,
            Self::Growable(_) => Sort::Growable,
        }
    }

    pub(super) fn view(&self) -> View<'_, u32> {
        match self {
            Self::Plain(buffer) => buffer.as_view(),
            Self::Part(buffer) => buffer.as_view(),
            Self::Growable(buffer) => buffer.as_view(),
        }
    }

    pub(super) fn view_mut(&mut self) -> ViewMut<'_, u32> {
        match self {
            Self::Plain(buffer) => buffer.as_view_mut(),
            Self::Part(buffer) => buffer.as_view_mut(),
            Self::Growable(buffer) => buffer.as_view_mut(),
        }
    }
}
