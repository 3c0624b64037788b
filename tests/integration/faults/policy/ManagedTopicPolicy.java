import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.AlterConfigPolicy;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Restricts topic settings as a managed Kafka service does, for topics named `managed*` and `locked*`. */
public class ManagedTopicPolicy implements CreateTopicPolicy, AlterConfigPolicy {
    private static final long MIN_SEGMENT_MS = 4 * 3_600_000;

    @Override
    public void validate(CreateTopicPolicy.RequestMetadata request) {
        validateSettings(request.topic(), request.configs());
    }

    @Override
    public void validate(AlterConfigPolicy.RequestMetadata request) {
        validateSettings(request.resource().name(), request.configs());
    }

    private void validateSettings(String topic, Map<String, String> settings) {
        if (topic.startsWith("locked") && !settings.isEmpty()) {
            throw new PolicyViolationException("Ask the platform team");
        }
        if (!topic.startsWith("managed")) {
            return;
        }
        if (settings.containsKey("compression.type") || settings.containsKey("unclean.leader.election.enable")) {
            throw new PolicyViolationException("The setting is not editable");
        }
        if (settings.containsKey("segment.ms") && Long.parseLong(settings.get("segment.ms")) < MIN_SEGMENT_MS) {
            throw new PolicyViolationException("segment.ms is below the minimum");
        }
    }

    @Override
    public void configure(Map<String, ?> settings) {}

    @Override
    public void close() {}
}
