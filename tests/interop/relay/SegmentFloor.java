import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** A broker's policy that allows no small segments, as hosted services have. */
public class SegmentFloor implements CreateTopicPolicy {
    public void validate(RequestMetadata request) {
        if (Long.parseLong(request.configs().getOrDefault("segment.bytes", "52428800")) < 52428800) {
            throw new PolicyViolationException("segment.bytes is too small");
        }
    }

    public void configure(Map<String, ?> settings) {}

    public void close() {}
}
