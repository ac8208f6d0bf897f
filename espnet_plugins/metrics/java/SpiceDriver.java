import module java.base;

import edu.anu.spice.Annotator;
import edu.anu.spice.Evaluation;
import edu.anu.spice.SceneGraph;
import edu.anu.spice.SpiceParser;
import edu.anu.spice.TupleSet;
import edu.stanford.nlp.ling.CoreAnnotations.TokensAnnotation;
import edu.stanford.nlp.ling.CoreLabel;
import edu.stanford.nlp.ling.HasWord;
import edu.stanford.nlp.parser.lexparser.BinaryGrammar;
import edu.stanford.nlp.parser.lexparser.BinaryRule;
import edu.stanford.nlp.parser.lexparser.Debinarizer;
import edu.stanford.nlp.parser.lexparser.ExhaustivePCFGParser;
import edu.stanford.nlp.parser.lexparser.LexicalizedParser;
import edu.stanford.nlp.parser.lexparser.Lexicon;
import edu.stanford.nlp.parser.lexparser.Options;
import edu.stanford.nlp.parser.lexparser.UnaryRule;
import edu.stanford.nlp.pipeline.Annotation;
import edu.stanford.nlp.pipeline.MorphaAnnotator;
import edu.stanford.nlp.pipeline.ParserAnnotator;
import edu.stanford.nlp.pipeline.ParserAnnotatorUtils;
import edu.stanford.nlp.pipeline.StanfordCoreNLP;
import edu.stanford.nlp.trees.GrammaticalStructure.Extras;
import edu.stanford.nlp.trees.GrammaticalStructureFactory;
import edu.stanford.nlp.trees.Tree;
import edu.stanford.nlp.util.CoreMap;
import edu.stanford.nlp.util.DeltaIndex;
import org.json.simple.JSONValue;

/**
 * Runs SPICE's parser and tuple matcher. It replaces SPICE's main program, whose JavaScript engine
 * and LMDB cache fail on current versions of Java.
 *
 * <p>Input: {"clips": [[prediction, reference, ...], ...], "tuples": {caption: [tuple, ...]}}.
 * Output: {"scores": [...], "tuples": {...}}, which adds the tuples of the newly parsed captions.
 */
public class SpiceDriver extends SpiceParser {
  private static final int THREAD_COUNT = Math.min(8, Runtime.getRuntime().availableProcessors());
  private static final int CAPTIONS_PER_BATCH = 256;

  SpiceDriver() {
    super(null, THREAD_COUNT, true);
  }

  @SuppressWarnings("unchecked")
  public static void main(String[] arguments) {
    var input = new InputStreamReader(System.in, StandardCharsets.UTF_8);
    var request = (Map<String, Object>) JSONValue.parse(input);
    var clips = (List<List<String>>) request.get("clips");
    var tuples = (Map<String, ArrayList<ArrayList<String>>>) request.get("tuples");

    Set<String> unparsedCaptions = new LinkedHashSet<>();
    clips.forEach(unparsedCaptions::addAll);
    unparsedCaptions.removeAll(tuples.keySet());
    SpiceDriver driver = new SpiceDriver();
    if (!unparsedCaptions.isEmpty()) {
      driver.annotator = new CaptionAnnotator();
      tuples.putAll(driver.generateTuples(new ArrayList<>(unparsedCaptions)));
    }

    List<Double> scores = new ArrayList<>();
    for (List<String> clip : clips) {
      TupleSet predicted = driver.mergeTuples(clip.subList(0, 1), tuples);
      TupleSet expected = driver.mergeTuples(clip.subList(1, clip.size()), tuples);
      scores.add(new Evaluation(predicted, expected, false, true).f);
    }
    IO.println(JSONValue.toJSONString(Map.of("scores", scores, "tuples", tuples)));
  }

  /** Merges the tuples of {@code captions} into one scene graph, and returns its tuples. */
  private TupleSet mergeTuples(
      List<String> captions, Map<String, ArrayList<ArrayList<String>>> tuples) {
    SceneGraph graph = new SceneGraph(synonyms, true);
    for (String caption : captions) {
      tuples.get(caption).forEach(graph::addTuple);
    }
    return new TupleSet(graph);
  }

  /** SPICE's pipeline without its slow named entity recognizer, whose tags SPICE never reads. */
  static class CaptionAnnotator extends Annotator {
    CaptionAnnotator() {
      super(THREAD_COUNT, CAPTIONS_PER_BATCH);
      Properties properties = new Properties();
      properties.setProperty("annotators", "tokenize,ssplit");
      properties.setProperty("threads", Integer.toString(THREAD_COUNT));
      LexicalizedParser model = LexicalizedParser.loadModel(LexicalizedParser.DEFAULT_PARSER_LOC);
      model.setOptionFlags(model.defaultCoreNLPFlags());
      pipeline = new StanfordCoreNLP(properties);
      pipeline.addAnnotator(new FastParserAnnotator(model));
      pipeline.addAnnotator(new MorphaAnnotator(false));
    }
  }

  /** CoreNLP's "parse" annotator with default options, but using {@link FastCkyParser}. */
  static class FastParserAnnotator extends ParserAnnotator {
    private static final int NO_LENGTH_LIMIT = -1;

    private final LexicalizedParser model;
    private final Options options;
    private final IndexedGrammar grammar;
    private final GrammaticalStructureFactory dependencyFactory;

    FastParserAnnotator(LexicalizedParser model) {
      super(model, false, NO_LENGTH_LIMIT);
      this.model = model;
      options = model.getOp();
      grammar = new IndexedGrammar(model);
      var headFinder = options.tlpParams.typedDependencyHeadFinder();
      dependencyFactory = options.langpack().grammaticalStructureFactory(_ -> true, headFinder);
    }

    @Override
    protected void doOneSentence(Annotation document, CoreMap sentence) {
      List<CoreLabel> tokens = sentence.get(TokensAnnotation.class);
      FastCkyParser parser = new FastCkyParser(model, grammar);
      if (tokens.isEmpty() || !parser.parse(buildParserInput(tokens))) {
        super.doOneSentence(document, sentence); // applies CoreNLP's fallback for unparsable text
        return;
      }
      // CoreNLP's annotator also uses the k-best search, which can break ties differently from
      // getBestParse.
      Tree tree = parser.getKBestParses(1).getFirst().object();
      tree = new Debinarizer(options.forceCNF).transformTree(tree);
      tree = options.tlpParams.subcategoryStripper().transformTree(tree);
      List<Tree> leaves = tree.getLeaves();
      for (int index = 0; index < tokens.size(); index++) {
        leaves.get(index).setLabel(tokens.get(index));
      }
      ParserAnnotatorUtils.fillInParseAnnotations(
          false, true, dependencyFactory, sentence, List.of(tree), Extras.NONE);
    }

    /** Copies {@code tokens} in the model's spelling, and appends the end-of-sentence token. */
    private List<CoreLabel> buildParserInput(List<CoreLabel> tokens) {
      List<CoreLabel> words = new ArrayList<>();
      for (CoreLabel token : tokens) {
        CoreLabel word = new CoreLabel(token);
        if (options.wordFunction != null) {
          word.setWord(options.wordFunction.apply(token.word()));
        }
        words.add(word);
      }
      CoreLabel boundary = new CoreLabel();
      boundary.setWord(Lexicon.BOUNDARY);
      boundary.setValue(Lexicon.BOUNDARY);
      boundary.setTag(Lexicon.BOUNDARY_TAG);
      boundary.setIndex(tokens.size() + 1);
      words.add(boundary);
      return words;
    }
  }

  /**
   * Binary rules in parallel arrays, grouped by one child state. The rules of {@code
   * childStates[n]} have the indices from {@code offsets[n]} to {@code offsets[n + 1] - 1}.
   */
  static class RuleTable {
    final int[] childStates;
    final int[] offsets;
    final int[] siblingStates;
    final int[] parentStates;
    final float[] scores;

    RuleTable(
        List<BinaryRule> unsortedRules,
        ToIntFunction<BinaryRule> getChild,
        ToIntFunction<BinaryRule> getSibling) {
      List<BinaryRule> rules = new ArrayList<>(unsortedRules);
      rules.sort(Comparator.comparingInt(getChild).thenComparingInt(getSibling));
      int[] children = rules.stream().mapToInt(getChild).toArray();
      offsets =
          IntStream.rangeClosed(0, children.length)
              .filter(n -> n == 0 || n == children.length || children[n] != children[n - 1])
              .toArray();
      childStates = Arrays.stream(children).distinct().toArray();
      siblingStates = rules.stream().mapToInt(getSibling).toArray();
      parentStates = rules.stream().mapToInt(rule -> rule.parent).toArray();
      scores = new float[rules.size()];
      for (int index = 0; index < scores.length; index++) {
        scores[index] = rules.get(index).score;
      }
    }
  }

  /** The rules of CoreNLP's grammar, indexed for {@link FastCkyParser}. */
  static class IndexedGrammar {
    final RuleTable rulesByLeftChild;
    final RuleTable rulesByRightChild;
    final int[] unaryChildStates;

    /** Has rules by parent only: enough to extract a tree, but CoreNLP's CKY pass does no work. */
    final BinaryGrammar backtraceGrammar;

    IndexedGrammar(LexicalizedParser model) {
      // Most states are intermediate states of binarization, prefixed with "@". A rule is indexed
      // by its other child. There are few such states, so each absent one skips many rules.
      Predicate<BinaryRule> hasIntermediateLeftChild =
          rule -> model.stateIndex.get(rule.leftChild).startsWith("@");
      Map<Boolean, List<BinaryRule>> partitions =
          model.bg.rules().stream().collect(Collectors.partitioningBy(hasIntermediateLeftChild));
      rulesByLeftChild =
          new RuleTable(partitions.get(false), rule -> rule.leftChild, rule -> rule.rightChild);
      rulesByRightChild =
          new RuleTable(partitions.get(true), rule -> rule.rightChild, rule -> rule.leftChild);
      IntPredicate hasUnaryParent =
          state ->
              Arrays.stream(model.ug.closedRulesByChild(state))
                  .anyMatch(rule -> rule.parent != state);
      unaryChildStates =
          IntStream.range(0, model.stateIndex.size()).filter(hasUnaryParent).toArray();
      backtraceGrammar =
          new BinaryGrammar(model.stateIndex) {
            @Override
            public List<BinaryRule> ruleListByParent(int state) {
              return model.bg.ruleListByParent(state);
            }
          };
      backtraceGrammar.splitRules();
    }
  }

  /**
   * A faster Viterbi CKY pass, which dominates SPICE's run time. It adds the same floats in the same
   * order as CoreNLP, so the chart is bit-identical and yields the same tree.
   */
  static class FastCkyParser extends ExhaustivePCFGParser {
    private final IndexedGrammar grammar;
    private boolean isChartFilled;

    FastCkyParser(LexicalizedParser model, IndexedGrammar grammar) {
      super(
          grammar.backtraceGrammar,
          model.ug,
          model.lex,
          model.getOp(),
          model.stateIndex,
          new DeltaIndex<>(model.wordIndex),
          model.tagIndex);
      this.grammar = grammar;
    }

    @Override
    public boolean parse(List<? extends HasWord> sentence) {
      isChartFilled = false;
      return super.parse(sentence);
    }

    /** Fills the chart: this is the first overridable method that `parse` calls after tagging. */
    @Override
    public boolean hasParse() {
      if (!isChartFilled) {
        isChartFilled = true;
        fillChart();
        bestScore = (float) getBestScore();
      }
      return super.hasParse();
    }

    private void fillChart() {
      for (int width = 2; width <= length; width++) {
        // Only the span of the entire sentence includes the end-of-sentence token.
        for (int start = 0; start < Math.max(1, length - width); start++) {
          int end = start + width;
          float[] cell = iScore[start][end];
          for (int split = end == length ? end - 1 : start + 1; split < end; split++) {
            applyRulesByLeftChild(iScore[start][split], iScore[split][end], cell);
            applyRulesByRightChild(iScore[start][split], iScore[split][end], cell);
          }
          applyUnaryRules(cell);
        }
      }
    }

    private void applyRulesByLeftChild(float[] leftCell, float[] rightCell, float[] cell) {
      RuleTable rules = grammar.rulesByLeftChild;
      for (int group = 0; group < rules.childStates.length; group++) {
        float leftScore = leftCell[rules.childStates[group]];
        if (leftScore != Float.NEGATIVE_INFINITY) {
          for (int rule = rules.offsets[group]; rule < rules.offsets[group + 1]; rule++) {
            float score = rules.scores[rule] + leftScore + rightCell[rules.siblingStates[rule]];
            updateMaximum(cell, rules.parentStates[rule], score);
          }
        }
      }
    }

    private void applyRulesByRightChild(float[] leftCell, float[] rightCell, float[] cell) {
      RuleTable rules = grammar.rulesByRightChild;
      for (int group = 0; group < rules.childStates.length; group++) {
        float rightScore = rightCell[rules.childStates[group]];
        if (rightScore != Float.NEGATIVE_INFINITY) {
          for (int rule = rules.offsets[group]; rule < rules.offsets[group + 1]; rule++) {
            float score = rules.scores[rule] + leftCell[rules.siblingStates[rule]] + rightScore;
            updateMaximum(cell, rules.parentStates[rule], score);
          }
        }
      }
    }

    private void applyUnaryRules(float[] cell) {
      for (int state : grammar.unaryChildStates) {
        float childScore = cell[state];
        if (childScore != Float.NEGATIVE_INFINITY) {
          for (UnaryRule rule : ug.closedRulesByChild(state)) {
            updateMaximum(cell, rule.parent, childScore + rule.score);
          }
        }
      }
    }

    private static void updateMaximum(float[] cell, int state, float score) {
      if (score > cell[state]) {
        cell[state] = score;
      }
    }
  }
}
