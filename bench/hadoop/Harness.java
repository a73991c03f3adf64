import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.function.LongConsumer;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.service.AbstractService;
import org.apache.hadoop.service.CompositeService;
import org.apache.hadoop.yarn.event.AbstractEvent;
import org.apache.hadoop.yarn.event.AsyncDispatcher;
import org.apache.hadoop.yarn.event.Event;
import org.apache.hadoop.yarn.event.EventHandler;
import org.apache.hadoop.yarn.state.SingleArcTransition;
import org.apache.hadoop.yarn.state.StateMachine;
import org.apache.hadoop.yarn.state.StateMachineFactory;

/**
 * Hadoop's side of the benchmarks. Each line of input names a workload and its sizes, and is
 * answered with "NANOSECONDS COUNT CHECKSUM" for one run. Each workload has its twin in ../src.
 */
public class Harness {
  static final long WARM_UP_NANOS = 1_500_000_000L;
  static final Configuration CONF = new Configuration(false);

  record Result(long nanos, long count, long sum) {}

  public static void main(String[] args) {
    // By default a long queue is walked now and then, for a log line. Spare Hadoop that.
    CONF.setInt("yarn.dispatcher.print-events-info.threshold", Integer.MAX_VALUE);
    Set<String> warm = new HashSet<>();
    try (var input = new BufferedReader(new InputStreamReader(System.in))) {
      for (String line; (line = input.readLine()) != null; ) {
        if (warm.add(line)) {
          for (long start = System.nanoTime(); System.nanoTime() - start < WARM_UP_NANOS; ) run(line);
        }
        Result result = run(line);
        System.out.println(result.nanos + " " + result.count + " " + Long.toUnsignedString(result.sum));
      }
    } catch (Exception failure) {
      failure.printStackTrace();
      System.exit(1);
    }
    System.exit(0);
  }

  static Result run(String line) throws Exception {
    String[] words = line.split(" ");
    int[] n = Arrays.stream(words).skip(1).mapToInt(Integer::parseInt).toArray();
    return switch (words[0]) {
      case "listeners" -> listeners(n[0], n[1], n[2]);
      case "mixed" -> mixed(n[0], n[1], n[2]);
      case "cascade" -> cascade(n[0], n[1], n[2]);
      case "machines" -> machines(n[0], n[1], n[2], n[3] == 1);
      case "services" -> services(n[0], n[1]);
      default -> throw new IllegalArgumentException("unknown workload: " + line);
    };
  }

  static int pick(long index, int bound) {
    long x = index * 0x9E3779B97F4A7C15L;
    x = (x ^ (x >>> 32)) * 0xBF58476D1CE4E5B9L;
    return (int) (((x >>> 32) * bound) >>> 32);
  }

  // The dispatcher routes by the class of an event's type, so each event type is an enum.
  enum T0 { IT } enum T1 { IT } enum T2 { IT } enum T3 { IT } enum T4 { IT }
  enum T5 { IT } enum T6 { IT } enum T7 { IT } enum T8 { IT } enum T9 { IT }
  enum T10 { IT } enum T11 { IT } enum T12 { IT } enum T13 { IT }

  static final Enum<?>[] TYPES = {
    T0.IT, T1.IT, T2.IT, T3.IT, T4.IT, T5.IT, T6.IT, T7.IT, T8.IT, T9.IT, T10.IT, T11.IT, T12.IT, T13.IT
  };

  @SuppressWarnings({"rawtypes", "unchecked"})
  static final class Small extends AbstractEvent {
    final long id;
    final long value;

    Small(Enum type, long id, long value) {
      super(type);
      this.id = id;
      this.value = value;
    }
  }

  /** A dispatcher, and the total of what its handlers saw. */
  @SuppressWarnings({"rawtypes", "unchecked"})
  static final class Rig {
    final AsyncDispatcher dispatcher = new AsyncDispatcher();
    final EventHandler<Event> events = dispatcher.getEventHandler();
    final Tally tally;

    Rig(long expected) {
      tally = new Tally(expected);
    }

    void on(Enum type, EventHandler<Small> handler) {
      dispatcher.register(type.getDeclaringClass(), handler);
    }

    Result drive(int posts, int posters, LongConsumer post) throws Exception {
      dispatcher.init(CONF);
      dispatcher.start();
      long start = System.nanoTime();
      for (long poster = 0; poster < posters; poster++) {
        long from = posts * poster / posters, to = posts * (poster + 1) / posters;
        new Thread(() -> { for (long i = from; i < to; i++) post.accept(i); }).start();
      }
      if (!tally.done.await(30, TimeUnit.SECONDS)) throw new TimeoutException("events are missing");
      long nanos = System.nanoTime() - start;
      dispatcher.stop();
      return new Result(nanos, tally.count, tally.sum);
    }
  }

  static final class Tally {
    // Padding keeps the handlers' writes off the cache lines that the posters read.
    long a0, a1, a2, a3, a4, a5, a6, a7, count, sum, z0, z1, z2, z3, z4, z5, z6, z7;
    final long expected;
    final CountDownLatch done = new CountDownLatch(1);

    Tally(long expected) {
      this.expected = expected;
    }

    void add(long value) {
      sum += value;
      if (++count == expected) done.countDown();
    }
  }

  static Result listeners(int posts, int posters, int listeners) throws Exception {
    Rig rig = new Rig((long) posts * listeners);
    for (int listener = 0; listener < listeners; listener++) {
      long salt = listener;
      rig.on(T0.IT, event -> rig.tally.add(event.id + event.value + salt));
    }
    return rig.drive(posts, posters, i -> rig.events.handle(new Small(T0.IT, i, i * 3)));
  }

  static Result mixed(int posts, int posters, int types) throws Exception {
    Rig rig = new Rig(posts);
    for (int type = 0; type < types; type++) {
      long salt = type;
      rig.on(TYPES[type], event -> rig.tally.add(event.id + event.value + salt));
    }
    return rig.drive(posts, posters, i -> {
      int type = pick(i, types);
      rig.events.handle(new Small(TYPES[type], i, i * 3 + type));
    });
  }

  static Result cascade(int posts, int posters, int width) throws Exception {
    Rig rig = new Rig(posts * (1L + width));
    rig.on(T0.IT, event -> {
      rig.tally.add(event.id + event.value);
      for (int child = 0; child < width; child++) rig.events.handle(new Small(T1.IT, event.id, child));
    });
    rig.on(T1.IT, event -> rig.tally.add(event.id + event.value));
    return rig.drive(posts, posters, i -> rig.events.handle(new Small(T0.IT, i, i * 3)));
  }

  enum State { NEW, SCHEDULED, ASSIGNED, RUNNING, COMMITTING, DONE }

  enum Kind { SCHEDULE, ASSIGN, LAUNCH, FINISH, COMMIT, RESET, PROGRESS, KILL, FAIL }

  record Step(int machine, Kind kind, long value) {}

  record Arc(Kind kind, State to) {}

  static final class Attempt {
    long count, sum = 1;
    final StateMachine<State, Kind, Step> machine = TABLE.make(this);

    void set(long next) {
      count++;
      sum = next;
    }
  }

  static final Map<State, List<Arc>> ARCS = new HashMap<>();
  static StateMachineFactory<Attempt, State, Kind, Step> TABLE = new StateMachineFactory<>(State.NEW);

  static void arc(State from, Kind kind, State to, SingleArcTransition<Attempt, Step> hook) {
    ARCS.computeIfAbsent(from, state -> new ArrayList<>()).add(new Arc(kind, to));
    TABLE = TABLE.addTransition(from, to, kind, hook);
  }

  static {
    arc(State.NEW, Kind.SCHEDULE, State.SCHEDULED, (a, e) -> a.set(a.sum + e.value));
    arc(State.SCHEDULED, Kind.ASSIGN, State.ASSIGNED, (a, e) -> a.set(a.sum ^ e.value));
    arc(State.SCHEDULED, Kind.KILL, State.DONE, (a, e) -> a.set(a.sum - e.value));
    arc(State.ASSIGNED, Kind.LAUNCH, State.RUNNING, (a, e) -> a.set(a.sum * 3));
    arc(State.ASSIGNED, Kind.KILL, State.DONE, (a, e) -> a.set(~a.sum));
    arc(State.RUNNING, Kind.FINISH, State.COMMITTING, (a, e) -> a.set(Long.rotateLeft(a.sum, 7)));
    arc(State.RUNNING, Kind.PROGRESS, State.RUNNING, (a, e) -> a.set(a.sum + 1));
    arc(State.RUNNING, Kind.KILL, State.DONE, (a, e) -> a.set(Long.reverseBytes(a.sum)));
    arc(State.RUNNING, Kind.FAIL, State.SCHEDULED, (a, e) -> a.set(a.sum ^ (a.sum >>> 9)));
    arc(State.COMMITTING, Kind.COMMIT, State.DONE, (a, e) -> a.set(a.sum + (e.value << 4)));
    arc(State.COMMITTING, Kind.FAIL, State.SCHEDULED, (a, e) -> a.set(e.value - a.sum));
    arc(State.DONE, Kind.RESET, State.NEW, (a, e) -> a.set(a.sum ^ 0x55));
    TABLE = TABLE.installTopology();
  }

  static final Map<Boolean, Step[]> SCRIPTS = new HashMap<>();

  static Step[] script(int machines, int steps, boolean random) {
    State[] states = new State[machines];
    Arrays.fill(states, State.NEW);
    Step[] script = new Step[steps];
    for (int i = 0; i < steps; i++) {
      int machine = random ? pick(2L * i, machines) : i % machines;
      List<Arc> arcs = ARCS.get(states[machine]);
      Arc arc = arcs.get(random ? pick(2L * i + 1, arcs.size()) : 0);
      states[machine] = arc.to;
      script[i] = new Step(machine, arc.kind, i);
    }
    return script;
  }

  static Result machines(int machines, int steps, int passes, boolean random) {
    Step[] script = SCRIPTS.computeIfAbsent(random, key -> script(machines, steps, random));
    long nanos = 0, count = 0, sum = 0;
    for (int pass = 0; pass < passes; pass++) {
      Attempt[] attempts = new Attempt[machines];
      Arrays.setAll(attempts, i -> new Attempt());
      long start = System.nanoTime();
      for (Step step : script) attempts[step.machine].machine.doTransition(step.kind, step);
      nanos += System.nanoTime() - start;
      for (Attempt attempt : attempts) {
        count += attempt.count;
        sum += attempt.sum;
      }
    }
    return new Result(nanos, count, sum);
  }

  static final class Parent extends CompositeService {
    Parent(String name) {
      super(name);
    }

    void add(AbstractService child) {
      addService(child);
    }
  }

  static final class Leaf extends AbstractService {
    final long id;
    final Tally tally;

    Leaf(long id, Tally tally) {
      super("leaf-" + id);
      this.id = id;
      this.tally = tally;
    }

    @Override protected void serviceInit(Configuration conf) { tally.add(id); }
    @Override protected void serviceStart() { tally.add(id); }
    @Override protected void serviceStop() { tally.add(id); }
  }

  static Result services(int leaves, int perParent) {
    Tally tally = new Tally(3L * leaves);
    long start = System.nanoTime();
    Parent root = new Parent("root");
    for (int first = 0; first < leaves; first += perParent) {
      Parent parent = new Parent("parent-" + first);
      for (int id = first; id < first + perParent; id++) parent.add(new Leaf(id, tally));
      root.add(parent);
    }
    root.init(CONF);
    root.start();
    root.stop();
    return new Result(System.nanoTime() - start, tally.count, tally.sum);
  }
}
